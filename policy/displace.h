/* policy/displace.h: what following a hint would take away.
 *
 * A rule that names a credential replaces, on its host, the rules that `use` added for it. */
#pragma once

#include "base/arena.h"
#include "policy/policy.h"

struct displaced {
    const struct credential *credential; /* NULL if nothing is lost */
    const char **rules;                  /* what `use` allows there, written as a policy's own */
    size_t count;
    bool incomplete; /* only a preset can say the rest */
};

/* For a refusal's hint about `host`. The result borrows from `policy` and `arena`. */
struct displaced policy_displaced_by(const struct policy *policy, const struct host *host,
                                     struct span hint, struct arena *arena);
