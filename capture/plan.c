#include "capture/plan.h"

#include "capture/link.h"

static void add_item(struct plan *plan, enum plan_kind kind, const char *text, uint16_t port)
{
    wire_put_u8(&plan->bytes, (uint8_t)kind);
    wire_put_u16(&plan->bytes, port);
    wire_put_bytes(&plan->bytes, span_at(text, strlen(text) + 1));
}

void plan_add(struct plan *plan, enum plan_kind kind, const char *text)
{
    if (text)
        add_item(plan, kind, text, 0);
}

void plan_add_port(struct plan *plan, enum plan_kind kind, uint16_t port)
{
    add_item(plan, kind, "", port);
}

void plan_free(struct plan *plan)
{
    buffer_free(&plan->bytes);
}

bool plan_next(const struct plan *plan, enum plan_kind kind, size_t *at, struct plan_item *item)
{
    struct wire_reader in = {.rest = span_skip(buffer_span(&plan->bytes), *at)};

    do {
        item->kind = wire_get_u8(&in);
        item->port = wire_get_u16(&in);
        item->text = wire_get_bytes(&in).ptr;
    } while (!in.failed && item->kind != kind);
    *at = buffer_len(&plan->bytes) - in.rest.len;
    return !in.failed;
}

bool plan_send(const struct plan *plan, int link)
{
    struct span rest = buffer_span(&plan->bytes);

    if (plan->bytes.overflowed)
        return false;
    do {
        struct span piece = span_take(rest, LINK_MAX_TEXT);

        rest = span_skip(rest, piece.len);
        if (!link_send_with(link, LINK_PLAN, rest.len == 0, piece, -1))
            return false;
    } while (rest.len);
    return true;
}

bool plan_receive(struct plan *plan, int link)
{
    struct link_message message;

    do {
        if (link_receive(link, &message, 0) != LINK_RECEIVED || message.type != LINK_PLAN ||
            !buffer_add(&plan->bytes, span_at(message.text, message.text_len)))
            return false;
    } while (!message.number);
    return true;
}
