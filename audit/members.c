#include "audit/members.h"

#include "base/text.h"

/* Readers that hold numbers as doubles must see what was hashed. */
#define LARGEST_NUMBER ((UINT64_C(1) << 53) - 1)

/* Writes backwards from `end`, and returns the first digit. */
static char *digits_before(char *end, uint64_t number)
{
    do {
        *--end = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    return end;
}

void member_put_number(struct buffer *out, uint64_t number)
{
    char text[sizeof "9007199254740991"];
    char *comma = text + sizeof text - 1;
    const char *start = digits_before(comma, number < LARGEST_NUMBER ? number : LARGEST_NUMBER);

    *comma = ',';
    member_raw(out, span_at(start, (size_t)(comma + 1 - start)));
}

void member_put_text(struct buffer *out, struct span text)
{
    bool plain = true;

    for (size_t i = 0; i < text.len; i++)
        plain &= (text.ptr[i] >= ' ') & (text.ptr[i] <= '~') & (text.ptr[i] != '"') &
                 (text.ptr[i] != '\\');
    if (plain) {
        member_raw(out, SPAN("\""));
        member_raw(out, text);
        member_raw(out, SPAN("\","));
    } else {
        text_json(out, text);
        member_raw(out, SPAN(","));
    }
}

/* inet_ntop goes through printf, which for two addresses was a tenth of a record's cost. */
void member_put_ip(struct buffer *out, const struct ip *ip)
{
    char text[IP_TEXT_SIZE];
    char *end = text + sizeof text, *start = end;

    if (ip->version != 4) {
        member_put_text(out, span_of(ip_format(ip, text)));
        return;
    }
    for (size_t i = 4; i-- > 0;) {
        start = digits_before(start, ip->bytes[i]);
        *--start = '.';
    }
    member_put_text(out, span_at(start + 1, (size_t)(end - start - 1)));
}
