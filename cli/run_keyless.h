/* cli/run_keyless.h: presets that are used without their key, and hosts that seem to want it. */
#pragma once

#include "audit/entry.h"
#include "policy/policy.h"

/* The zero value watches none. */
struct keyless {
    struct keyless_preset {
        struct credential *credential;
        uint16_t status; /* the first that turned a request away; 0 if none did */
    } presets[POLICY_MAX_CREDENTIALS];
    size_t count;
};

void keyless_watch(struct keyless *keyless, const struct policy *policy);

/* For a request that its origin turned away. */
void keyless_note(struct keyless *keyless, const struct entry_begin *begin,
                  const struct entry_end *end);

/* Says how to give each of those a key, and frees it all. */
void keyless_finish(struct keyless *keyless);
