/* proxy/ingress/names.h: one sandbox's synthetic addresses, and the names that they stand for.
 *
 * Names that the policy knows and names that it does not have separate room, so junk cannot push
 * out a name in use. Addresses are handed out in turn, so a freed one is reused as late as can be.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "policy/host.h"

struct names {
    struct table by_text, by_address;
    struct link by_use[2]; /* unknown and known; the least recently used first */
    size_t counts[2];
    uint32_t next;
};

void names_init(struct names *names);
void names_free(struct names *names);

/* The address in `range` for `host`. True if the name is new. At most `limit` known names are kept,
 * and an eighth as many others. */
bool names_assign(struct names *names, const struct host *host, bool known,
                  const struct cidr *range, size_t limit, struct ip *address);

bool names_find(struct names *names, const struct ip *address, struct host *host);
