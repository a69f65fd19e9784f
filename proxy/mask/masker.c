#include "proxy/mask/masker.h"

static const struct matcher *newer(const struct quarry *quarry)
{
    return *quarry->current == quarry->first ? NULL : *quarry->current;
}

void quarry_mask(struct quarry *quarry, struct span *text, struct arena *arena)
{
    quarry->hits += matcher_mask(quarry->first, text, arena);
    quarry->hits += matcher_mask(newer(quarry), text, arena);
}

bool quarry_is_in(const struct quarry *quarry, struct span text)
{
    return matcher_finds(quarry->first, text) || matcher_finds(newer(quarry), text);
}

void masker_free(struct masker *masker)
{
    buffer_free(&masker->seen);
    buffer_free(&masker->held);
}

/* One piece on its way through. */
struct pass {
    struct masker *masker;
    struct span text; /* what was seen before, and then `fresh` */
    struct span fresh;
    bool moved; /* `fresh` has joined what is held, where it can be changed */
};

static void on_hit(void *argument, struct span hit)
{
    struct pass *pass = argument;
    struct buffer *held = &pass->masker->held;
    size_t after = (size_t)(pass->text.ptr + pass->text.len - (hit.ptr + hit.len));

    if (after >= pass->fresh.len)
        return; /* it was found in an earlier piece */
    if (!pass->moved)
        buffer_add(held, pass->fresh);
    pass->moved = true;

    size_t len = size_min(hit.len, buffer_len(held) - after);

    pass->masker->quarry->hits += star_out(held->data + held->end - after - len, len);
}

/* Events, lines, JSON values and tags end in one of these. */
static bool is_closer(char c)
{
    return (unsigned char)c < ' ' || c == '}' || c == ']' || c == '>';
}

static size_t open_run(struct span text)
{
    size_t most = size_min(text.len, MAX_HELD), len = 0;

    while (len < most && !is_closer(text.ptr[text.len - 1 - len]))
        len++;
    return len;
}

static void release(struct masker *masker, size_t len)
{
    sink_put(masker->sink, span_take(buffer_span(&masker->held), len));
    buffer_drop(&masker->held, len);
}

static void remember(struct masker *masker, struct span text)
{
    const struct quarry *quarry = masker->quarry;
    size_t len =
        size_max(matcher_overlap(quarry->first, text), matcher_overlap(newer(quarry), text));

    if (buffer_len(&masker->seen))
        buffer_drop(&masker->seen, text.len - len);
    else
        buffer_add(&masker->seen, span_skip(text, text.len - len));
}

void masker_feed(struct masker *masker, struct span bytes)
{
    struct pass pass = {masker, .text = bytes, .fresh = bytes};
    size_t keep = open_run(bytes);

    if (bytes.len == 0)
        return;
    if (keep == bytes.len)
        keep = size_min(keep + masker_held(masker), MAX_HELD);
    if (buffer_len(&masker->seen) && buffer_add(&masker->seen, bytes))
        pass.text = buffer_span(&masker->seen);
    matcher_find(masker->quarry->first, pass.text, on_hit, &pass);
    matcher_find(newer(masker->quarry), pass.text, on_hit, &pass);
    remember(masker, pass.text);

    if (!pass.moved && keep < bytes.len) { /* the usual case, in which most is never copied */
        masker_flush(masker);
        sink_put(masker->sink, span_take(bytes, bytes.len - keep));
        bytes = span_skip(bytes, bytes.len - keep);
    }
    if (!pass.moved)
        buffer_add(&masker->held, bytes);
    release(masker, masker_held(masker) - keep);
}

void masker_flush(struct masker *masker)
{
    release(masker, masker_held(masker));
}
