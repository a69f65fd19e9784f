/* policy/import/simple.c: aigate and Drop, which have one setting each to import, or none. */
#include "policy/import/formats.h"

bool aigate_detect(struct importer *im)
{
    return has_any_key(im->root, WORDS("allow_net", "deny_read", "deny_exec"));
}

void aigate_read(struct importer *im)
{
    const struct yaml_node *hosts = yaml_get(im->root, "allow_net");
    struct draft draft = draft_new(hosts, false);

    import_note_other_keys(im, im->root, WORDS("allow_net"));
    drafts_add_hosts(im, &im->rules, &draft, hosts, STARS_NONE);
    if (!yaml_count(hosts))
        import_note(im, hosts, "with no `allow_net` aigate does not filter; list the hosts");
}

bool drop_detect(struct importer *im)
{
    return words_have_line(im, "[net]", NULL);
}

void drop_read(struct importer *im)
{
    import_note(im, NULL,
                "Drop names no hosts; list those that you need under `allow`. Its ports are "
                "`--host-port` and `--publish` of `keysluice run`");
}
