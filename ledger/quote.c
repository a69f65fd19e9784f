#include "ledger/quote.h"

const struct price *quote_price(const struct quote *quote, const char *model)
{
    const struct price *price =
        prices_find(quote->prices, quote->credential, quote->call->api, model);
    bool has_output = quote->call->max_output || quote->call->open_output;

    return price && (price->has_output || !has_output) ? price : NULL;
}

const char *quote_unpriced(const struct quote *quote)
{
    for (size_t i = 0; i < quote->call->model_count; i++)
        if (!quote_price(quote, quote->call->models[i]))
            return quote->call->models[i];
    return NULL;
}

struct amount quote_at_most(const struct quote *quote, const struct limits *limits)
{
    const struct call *call = quote->call;
    uint64_t input = call->max_input + (call->open_input ? limits->reserve_input : 0);
    uint64_t output = call->open_output && call->max_output < limits->reserve_output
                          ? limits->reserve_output
                          : call->max_output;

    /* Or one absurd limit and a hang-up would use up a budget that others share. */
    if (output > limits->reserve_output_cap)
        output = limits->reserve_output_cap;

    struct amount most = {.tokens = (int64_t)(input + output)};

    for (size_t i = 0; i < call->model_count; i++) {
        const struct price *price = quote_price(quote, call->models[i]);
        int64_t nanos = price ? price_at_most(price, input, output, call->writes_cache) : 0;

        most.nanos = nanos > most.nanos ? nanos : most.nanos;
    }
    return most;
}

int64_t quote_usage(const struct quote *quote, const struct usage *usage)
{
    if (usage->state != USAGE_KNOWN)
        return -1;

    const struct price *price = *usage->model ? quote_price(quote, usage->model) : NULL;
    int64_t most = -1;

    if (price)
        return price_of_usage(price, usage);
    for (size_t i = 0; i < quote->call->model_count; i++)
        if ((price = quote_price(quote, quote->call->models[i])) &&
            price_of_usage(price, usage) > most)
            most = price_of_usage(price, usage);
    return most;
}
