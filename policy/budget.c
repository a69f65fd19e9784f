#include "policy/budget.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define MAX_TOKENS UINT64_C(1000000000000000)
#define MAX_USD UINT64_C(1000000000)
#define EXAMPLE "{tokens: 50000000, usd: 20, per: day}"

enum {
    HOUR_MS = 60 * 60 * 1000,
    DAY_MS = 24 * HOUR_MS,
    USD_DECIMALS = 9,
};

static const char *const period_names[] = {"hour", "day", "month", "total", NULL};

bool budget_is_spent(const struct budget *budget, struct amount used)
{
    return (budget->has_tokens && used.tokens >= budget->limit.tokens) ||
           (budget->has_usd && used.nanos >= budget->limit.nanos);
}

static bool parse_usd(struct span text, int64_t *nanos)
{
    struct span whole, decimals = {0};
    uint64_t dollars = 0, fraction = 0;

    if (span_starts(text, SPAN("$")))
        text = span_skip(text, 1);
    span_cut(text, '.', &whole, &decimals);
    if (whole.len + decimals.len == 0 || decimals.len > USD_DECIMALS ||
        (whole.len && !span_to_number(whole, MAX_USD, &dollars)) ||
        (decimals.len && !span_to_number(decimals, UINT64_MAX, &fraction)))
        return false;
    for (size_t i = decimals.len; i < USD_DECIMALS; i++)
        fraction *= 10;
    *nanos = (int64_t)dollars * NANOS_PER_USD + (int64_t)fraction;
    return true;
}

bool budget_read(const struct yaml_node *node, struct budget *budget, struct error *err)
{
    static const char *const keys[] = {"tokens", "usd", "per", NULL};
    const struct yaml_node *tokens = yaml_get(node, "tokens"), *usd = yaml_get(node, "usd");
    const struct yaml_node *per = yaml_get(node, "per");
    uint64_t token_limit = 0;
    int64_t nanos = 0;
    int period = PERIOD_TOTAL;

    if (!node)
        return true;
    if (node->kind == YAML_MAP && !yaml_check_keys(node, "a budget", keys, err))
        return false;
    if (!tokens && !usd)
        return yaml_fail(node, err, "a budget needs `tokens`, `usd` or both, as in " EXAMPLE);
    if (!yaml_number(tokens, "tokens", 0, MAX_TOKENS, &token_limit, err) ||
        !yaml_choice(per, "per", period_names, &period, err))
        return false;
    if (usd && !parse_usd(span_of(usd->text), &nanos))
        return yaml_fail(usd, err,
                         "usd must be dollars, such as 20 or 0.50: at most %" PRIu64
                         ", with up to %d decimals",
                         MAX_USD, USD_DECIMALS);
    *budget = (struct budget){
        tokens != NULL, usd != NULL, {(int64_t)token_limit, nanos}, (enum period)period};
    return true;
}

bool budget_parse(const char *text, struct budget *budget, struct error *err)
{
    struct span line = span_trim(span_of(text));
    struct arena arena = {0};

    if (span_eq(line, SPAN("none"))) {
        *budget = (struct budget){0};
        return true;
    }
    if (!span_has(line, ':'))
        return fail_usage(err, "a budget is written as '" EXAMPLE "', or none");
    if (!span_starts(line, SPAN("{")))
        line = span_of(arena_format(&arena, "{%.*s}", SPAN_ARG(line)));

    const struct yaml_node *node = yaml_parse_argument(&arena, "--budget", line, err);
    bool ok = node && budget_read(node, budget, err);

    arena_free(&arena);
    return ok;
}

const char *budget_format(const struct budget *budget, char out[BUDGET_TEXT_SIZE])
{
    char tokens[32] = "", usd[32] = "", dollars[USD_TEXT_SIZE];

    if (budget->has_tokens)
        snprintf(tokens, sizeof tokens, "tokens: %" PRId64 ", ", budget->limit.tokens);
    if (budget->has_usd)
        snprintf(usd, sizeof usd, "usd: %s, ", usd_format(budget->limit.nanos, dollars));
    snprintf(out, BUDGET_TEXT_SIZE, "{%s%sper: %s}", tokens, usd, period_name(budget->period));
    return out;
}

const char *usd_format(int64_t nanos, char out[USD_TEXT_SIZE])
{
    int len = snprintf(out, USD_TEXT_SIZE, "%" PRId64 ".%09u", nanos / NANOS_PER_USD,
                       (unsigned)((uint64_t)nanos % NANOS_PER_USD));

    while (out[len - 1] == '0' && out[len - 3] != '.')
        out[--len] = '\0';
    return out;
}

const char *period_name(enum period period)
{
    return period_names[period];
}

int64_t period_window(enum period period, int64_t time_ms)
{
    time_t seconds = (time_t)(time_ms / 1000);
    struct tm date = {0};

    if (period == PERIOD_TOTAL)
        return 0;
    if (period != PERIOD_MONTH)
        return time_ms / (period == PERIOD_HOUR ? HOUR_MS : DAY_MS);
    gmtime_r(&seconds, &date);
    return (int64_t)(date.tm_year - 70) * 12 + date.tm_mon;
}

int64_t period_end_ms(enum period period, int64_t time_ms)
{
    int64_t next = period_window(period, time_ms) + 1;

    if (period == PERIOD_TOTAL)
        return 0;
    if (period != PERIOD_MONTH)
        return next * (period == PERIOD_HOUR ? HOUR_MS : DAY_MS);

    struct tm first = {.tm_year = 70 + (int)(next / 12), .tm_mon = (int)(next % 12), .tm_mday = 1};

    return (int64_t)timegm(&first) * 1000;
}
