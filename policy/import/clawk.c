/* policy/import/clawk.c: the `network ( ... )` block of a clawk.mod. */
#include "policy/import/formats.h"

struct blocks {
    unsigned depth;
    unsigned network_depth; /* 0 outside the block */
    bool in_sandbox, seen_sandbox, seen_use;
};

bool clawk_detect(struct importer *im)
{
    return words_have_line(im, "network", WORDS("(")) || words_have_line(im, "sandbox", NULL);
}

static void read_entry(struct importer *im, struct words_reader *reader,
                       const struct yaml_node *verb)
{
    struct draft draft = draft_new(verb, same_text(verb->text, "deny"));
    const struct yaml_node *target = words_next(im, reader);

    if (target && draft.denies && same_text(target->text, "source")) {
        words_next(im, reader);
        import_note(im, verb, "a block list is not fetched; import it and add it under `deny`");
        return;
    }
    if (target && same_text(target->text, "ip"))
        target = words_next(im, reader);
    if (!target) {
        import_fail(im, verb, "`%s` needs a domain, or `ip` and an address", verb->text);
        return;
    }
    draft_set_host(im, &draft, target->text, STARS_DEEP);
    drafts_add(im, &im->rules, &draft);
    if (draft.denies && !draft.problem && draft.host.kind == HOST_EXACT) {
        draft_set_host(im, &draft, arena_format(&im->arena, "*.%s", draft.host.text), STARS_DEEP);
        drafts_add(im, &im->rules, &draft);
    }
}

static void read_directive(struct importer *im, struct words_reader *reader, struct blocks *blocks,
                           const struct yaml_node *word)
{
    if (word_is_among(word->text, WORDS("allow", "deny"))) {
        read_entry(im, reader, word);
    } else if (same_text(word->text, "use")) {
        blocks->seen_use = true;
        for (struct words_reader ahead = *reader;
             (word = words_next(im, &ahead)) && !same_text(word->text, ")"); *reader = ahead)
            import_note(im, word, "left out the named policy %s; copy its lines into the block",
                        import_shown(im, word->text));
    } else {
        import_fail(im, word, "a network block takes `allow`, `deny` and `use`");
    }
}

static void open_block(struct importer *im, struct blocks *blocks, const struct yaml_node *head)
{
    if (!blocks->depth) {
        blocks->in_sandbox = same_text(head->text, "sandbox");
        if (blocks->in_sandbox && blocks->seen_sandbox)
            import_fail(im, head, "a second sandbox; import one at a time");
        blocks->seen_sandbox |= blocks->in_sandbox;
    }
    blocks->depth++;
    if (same_text(head->text, "network") && blocks->depth == 1U + blocks->in_sandbox)
        blocks->network_depth = blocks->depth;
}

/* Clawk lets the more exact of two names win, and we the denial. */
static void note_lost_exceptions(struct importer *im)
{
    const struct draft *end = im->rules.items + im->rules.count;

    for (const struct draft *allow = im->rules.items; allow < end; allow++)
        for (const struct draft *deny = im->rules.items; !allow->denies && deny < end; deny++)
            if (deny->denies && host_pattern_contains(&deny->host, &allow->host))
                import_note(im, allow->place, "stricter: denying %s wins over allowing %s",
                            deny->host.text, allow->host.text);
}

void clawk_read(struct importer *im)
{
    struct words_reader reader = {.rest = im->request.text};
    struct blocks blocks = {0};

    while (words_next_line(&reader)) {
        const struct yaml_node *head = words_next(im, &reader);

        for (const struct yaml_node *word = head; word; word = words_next(im, &reader)) {
            if (same_text(word->text, ")") && blocks.depth) {
                blocks.depth--;
                blocks.network_depth = 0;
            } else if (blocks.network_depth) {
                read_directive(im, &reader, &blocks, word);
            } else if (same_text(word->text, "(")) {
                open_block(im, &blocks, head);
            } else if (same_text(word->text, "network")) {
                head = word;
            }
        }
    }
    if (blocks.depth)
        import_fail(im, NULL, "a block is not closed; add the missing )");
    if (!blocks.seen_use)
        import_note(im, NULL, "left out Clawk's built-in list; see `keysluice policy presets`");
    if (im->rules.count)
        note_lost_exceptions(im);
}
