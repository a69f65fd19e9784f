/* proxy/rates.h: one sandbox's counters for the `rate` of its rules.
 *
 * No stretch of one period ever admits more than the count. The price of a counter of fixed size
 * is that a use is remembered for up to a sixteenth of a period longer. */
#pragma once

#include "base/table.h"
#include "policy/decide.h"

/* The zero value has counted nothing. */
struct rates {
    struct table counters;
};

void rates_free(struct rates *rates);

/* Counts one use against every rate, and returns NULL; or counts nothing, and returns a rate that
 * is used up, with how long until it is not. */
const struct rate *rates_take(struct rates *rates, const struct rule_limits *limits, int64_t now_ms,
                              uint64_t *wait_ms);
