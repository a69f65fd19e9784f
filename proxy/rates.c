#include "proxy/rates.h"

#include <stdlib.h>

enum {
    SLICES = 16,
    KEPT = SLICES + 1, /* a whole period, and the slice in progress */
};

struct counter {
    uint64_t key;
    uint64_t slice; /* the latest one counted in */
    uint32_t uses[KEPT];
    uint64_t total;
};

void rates_free(struct rates *rates)
{
    struct counter *counter;

    for (size_t at = 0; (counter = table_next(&rates->counters, &at));)
        free(counter);
    table_free(&rates->counters);
}

static uint64_t slice_ms(const struct rate *rate)
{
    return (rate->period_ms + SLICES - 1) / SLICES;
}

static struct counter *counter_now(struct rates *rates, const struct rate *rate, int64_t now_ms)
{
    struct counter *counter = table_get(&rates->counters, span_at(&rate->key, sizeof rate->key));
    uint64_t slice = (uint64_t)now_ms / slice_ms(rate);

    if (!counter) {
        counter = xcalloc(1, sizeof *counter);
        counter->key = rate->key;
        table_put(&rates->counters, span_at(&counter->key, sizeof counter->key), counter);
    }
    while (counter->total && counter->slice < slice) {
        uint32_t *expired = &counter->uses[++counter->slice % KEPT];

        counter->total -= *expired;
        *expired = 0;
    }
    counter->slice = slice;
    return counter;
}

static uint64_t ms_until_room(const struct counter *counter, const struct rate *rate,
                              int64_t now_ms)
{
    uint64_t slice = counter->slice + 1;

    while (slice < counter->slice + KEPT && !counter->uses[slice % KEPT])
        slice++;
    return slice * slice_ms(rate) - (uint64_t)now_ms;
}

const struct rate *rates_take(struct rates *rates, const struct rule_limits *limits, int64_t now_ms,
                              uint64_t *wait_ms)
{
    struct counter *counters[DECISION_MAX_RATES];
    size_t count = limits->rate_count;

    for (size_t i = 0; i < count; i++) {
        counters[i] = counter_now(rates, limits->rates[i], now_ms);
        if (counters[i]->total >= limits->rates[i]->count) {
            *wait_ms = ms_until_room(counters[i], limits->rates[i], now_ms);
            return limits->rates[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        counters[i]->uses[counters[i]->slice % KEPT]++;
        counters[i]->total++;
    }
    return NULL;
}
