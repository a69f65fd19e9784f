#include "proxy/ingress/names.h"

#include <arpa/inet.h>
#include <stdlib.h>

struct name {
    struct link by_use;
    struct ip address;
    bool known;
    char text[];
};

void names_init(struct names *names)
{
    *names = (struct names){0};
    list_init(&names->by_use[0]);
    list_init(&names->by_use[1]);
}

static void keep_at_most(struct names *names, bool known, size_t count)
{
    while (names->counts[known] > count) {
        struct name *name = CONTAINER_OF(list_shift(&names->by_use[known]), struct name, by_use);

        names->counts[known]--;
        table_remove(&names->by_text, span_of(name->text));
        table_remove(&names->by_address, ip_bytes(&name->address));
        free(name);
    }
}

void names_free(struct names *names)
{
    keep_at_most(names, false, 0);
    keep_at_most(names, true, 0);
    table_free(&names->by_text);
    table_free(&names->by_address);
}

/* At most half of the range is ever in use. Some programs distrust an address ending in 0 or 255.
 */
static struct ip free_address(struct names *names, const struct cidr *range, uint32_t size)
{
    struct ip address = range->ip;
    uint32_t base;

    memcpy(&base, range->ip.bytes, sizeof base);
    do {
        uint32_t number = base | htonl(++names->next % size);

        memcpy(address.bytes, &number, sizeof number);
    } while (address.bytes[3] == 0 || address.bytes[3] == 255 ||
             table_get(&names->by_address, ip_bytes(&address)));
    return address;
}

bool names_assign(struct names *names, const struct host *host, bool known,
                  const struct cidr *range, size_t limit, struct ip *address)
{
    struct name *name = table_get(&names->by_text, host_span(host));
    uint32_t size = 1U << (32 - range->bits);
    bool is_new = !name;

    if (is_new) {
        name = xcalloc(1, sizeof *name + host->len + 1);
        memcpy(name->text, host->text, host->len);
        name->address = free_address(names, range, size);
        table_put(&names->by_text, span_of(name->text), name);
        table_put(&names->by_address, ip_bytes(&name->address), name);
    } else {
        names->counts[name->known]--;
    }
    name->known = known;
    names->counts[known]++;
    list_append(&names->by_use[known], &name->by_use);
    *address = name->address;
    limit = size_min(limit, size / 3);
    keep_at_most(names, known, known ? limit : limit / 8 + 1);
    return is_new;
}

bool names_find(struct names *names, const struct ip *address, struct host *host)
{
    struct name *name = table_get(&names->by_address, ip_bytes(address));

    if (!name)
        return false;
    list_append(&names->by_use[name->known], &name->by_use);
    return host_parse(span_of(name->text), host);
}
