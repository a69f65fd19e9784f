/* tests/fuzz/ledger.c: the price file, and what a ledger's server answers. */
#include "ledger/prices.h"
#include "proxy/clerk/script.h"
#include "tests/fuzz/fuzz.h"

#include <hiredis/hiredis.h>

/* What is reserved covers whatever the call then turns out to be. */
static void check_price(const struct price *price)
{
    static const uint64_t inputs[] = {1, 1000, 300000, USAGE_MAX_TOKENS};

    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        int64_t most = price_at_most(price, inputs[i], 10, true);

        for (uint64_t kind = 0; kind < 8; kind++) {
            uint64_t input = inputs[kind & 4 ? i / 2 : i];
            struct usage usage = {.input = input,
                                  .cached = kind % 4 == 1 ? input : 0,
                                  .cache_write = kind % 4 > 1 ? input : 0,
                                  .cache_write_hour = kind % 4 == 3 ? input : 0,
                                  .output = 10,
                                  .reasoning = kind};

            expect(price_of_usage(price, &usage) >= 0 && price_of_usage(price, &usage) <= most);
        }
    }
}

void fuzz_prices(struct span input)
{
    struct buffer compiled = {0};
    struct prices prices = {0};
    struct error err = {0};
    const struct price *price;

    understood = prices_compile("prices.json", input, &compiled, &err);
    expect(understood ? prices_load(&prices, buffer_span(&compiled))
                      : span_starts(span_of(err.message), SPAN("prices.json")));
    for (size_t at = 0; (price = table_next(&prices.by_model, &at));) {
        check_price(price);
        if (price->priority)
            check_price(price->priority);
    }
    prices_free(&prices);
    buffer_free(&compiled);
}

/* The keeper takes every summary that a clerk made. */
static void expect_summary_arrives(const struct summary *sent)
{
    struct summary got = {0};
    struct buffer body = {0};

    summary_encode(sent, &body);
    expect(summary_decode(buffer_span(&body), &got));
    expect(got.use_count == sent->use_count && got.standing_count == sent->standing_count);
    summary_free(&got);
    buffer_free(&body);
}

void fuzz_ledger_reply(struct span input)
{
    redisReader *reader = script_new_reader();
    struct summary summary = {.now_ms = 1};
    struct ruling ruling;
    void *reply = NULL;

    redisReaderFeed(reader, input.ptr, input.len);
    if (redisReaderGetReply(reader, &reply) == REDIS_OK && reply) {
        if (script_read_ruling(reply, &ruling)) {
            understood = true;
            expect(ruling.outcome != OUTCOME_UNAVAILABLE && ruling.account < POSTING_MAX_ACCOUNTS);
        } else if (script_read_summary(reply, &summary)) {
            understood = true;
            expect_summary_arrives(&summary);
        }
    }
    summary_free(&summary);
    freeReplyObject(reply);
    redisReaderFree(reader);
}
