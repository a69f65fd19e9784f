/* audit/members.h: JSON members, written straight into a record's line.
 *
 * A tree for each request would cost more than the rest of the log together. Every member ends in a
 * comma, which closing its object takes back. */
#pragma once

#include "base/address.h"
#include "base/text.h"

#define KEY(name) SPAN("\"" name "\":")

/* Readers that hold numbers as doubles must see what we hashed. */
#define MEMBER_LARGEST_NUMBER ((UINT64_C(1) << 53) - 1)

static inline void member_number(struct buffer *out, struct span key, uint64_t number)
{
    buffer_add(out, key);
    buffer_add_number(out, number < MEMBER_LARGEST_NUMBER ? number : MEMBER_LARGEST_NUMBER);
    buffer_add_byte(out, ',');
}

/* These four write nothing for zero, empty text, no address and false. */
static inline void member_nonzero(struct buffer *out, struct span key, uint64_t number)
{
    if (number)
        member_number(out, key, number);
}

static inline void member_text(struct buffer *out, struct span key, struct span text)
{
    if (text.len == 0)
        return;
    buffer_add(out, key);
    text_json(out, text);
    buffer_add_byte(out, ',');
}

static inline void member_ip(struct buffer *out, struct span key, const struct ip *ip)
{
    char text[IP_TEXT_SIZE];

    member_text(out, key, span_of(ip_format(ip, text)));
}

static inline void member_flag(struct buffer *out, struct span key, bool flag)
{
    if (!flag)
        return;
    buffer_add(out, key);
    buffer_add(out, SPAN("true,"));
}

static inline void member_open(struct buffer *out, struct span key)
{
    buffer_add(out, key);
    buffer_add_byte(out, '{');
}

/* With '}' or ']', after at least one member. */
static inline void member_close(struct buffer *out, char bracket)
{
    out->data[out->end - 1] = bracket;
    buffer_add_byte(out, ',');
}
