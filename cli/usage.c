/* keysluice usage, and the hidden commands of the ledger's clerks. */
#include "audit/moment.h"
#include "base/clock.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "keeper/clerks.h"
#include "keeper/usage_json.h"
#include "proxy/clerk/clerk.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_COLUMNS = 10,
};

/* A member of the summary's JSON, which is also a column of the CSV. */
struct column {
    const char *key, *heading; /* a NULL heading leaves it out of the table */
    bool is_number;
};

static const struct column use_columns[] = {
    {"sandbox", "SANDBOX", false},
    {"model", "MODEL", false},
    {"requests", "REQUESTS", true},
    {"input_tokens", "INPUT", true},
    {"cached_tokens", "CACHED", true},
    {"output_tokens", "OUTPUT", true},
    {"usd", "USD", true},
    {"unknown_requests", "UNKNOWN", true},
    {0},
};

static const struct column budget_columns[] = {
    {"kind", "BUDGET OF", false},
    {"name", "NAME", false},
    {"per", "PER", false},
    {"tokens", "TOKENS", true},
    {"tokens_used", NULL, true},
    {"tokens_left", "LEFT", true},
    {"usd", "USD", true},
    {"usd_used", NULL, true},
    {"usd_left", "LEFT", true},
    {"resets", "RESETS", false},
    {0},
};

static int64_t nanos_of(const json_t *dollars)
{
    return (int64_t)(json_real_value(dollars) * (double)NANOS_PER_USD + 0.5);
}

/* ---- CSV (RFC 4180) ---- */

/* A spreadsheet would take text that starts with one of these for a formula. */
static void write_csv_text(struct buffer *out, const char *text)
{
    struct buffer shown = {0};

    if (*text && strchr("=+-@", text[strspn(text, " ")]))
        buffer_add_byte(&shown, '\'');
    text_escape(&shown, span_of(text));

    const char *cell = buffer_string(&shown);
    const char *quote = strpbrk(cell, "\",; ") ? "\"" : "";

    buffer_add_string(out, quote);
    for (; *cell; cell++)
        buffer_printf(out, "%c%s", *cell, *cell == '"' ? "\"" : "");
    buffer_add_string(out, quote);
    buffer_free(&shown);
}

static void write_csv(const struct column *columns, const json_t *rows, struct buffer *out)
{
    char dollars[USD_TEXT_SIZE];

    for (const struct column *column = columns; column->key; column++)
        buffer_printf(out, "%s%s", column->key, column[1].key ? "," : "\r\n");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (const struct column *column = columns; column->key; column++) {
            const json_t *value = json_object_get(json_array_get(rows, i), column->key);

            if (json_is_string(value))
                write_csv_text(out, json_string_value(value));
            else if (json_is_real(value))
                buffer_add_string(out, usd_format(nanos_of(value), dollars));
            else if (!json_is_null(value))
                buffer_add_number(out, (uint64_t)json_integer_value(value));
            buffer_add_string(out, column[1].key ? "," : "\r\n");
        }
    }
}

/* ---- Tables ---- */

static void write_grouped(struct buffer *out, int64_t number)
{
    char digits[24];
    int len = snprintf(digits, sizeof digits, "%" PRId64, number);

    for (int i = 0; i < len; i++)
        buffer_printf(out, "%s%c", i && (len - i) % 3 == 0 ? "," : "", digits[i]);
}

/* Row 0 is the headings. */
static void write_cell(const struct column *column, const json_t *rows, size_t row,
                       struct buffer *out)
{
    const json_t *value = row ? json_object_get(json_array_get(rows, row - 1), column->key) : NULL;

    buffer_clear(out);
    if (row == 0)
        buffer_add_string(out, column->heading);
    else if (json_is_string(value))
        text_escape(out, span_of(json_string_value(value)));
    else if (json_is_real(value))
        buffer_printf(out, "%.4f", json_real_value(value));
    else if (json_is_null(value))
        buffer_add_byte(out, '-');
    else
        write_grouped(out, json_integer_value(value));
}

static void write_table(const struct column *columns, const json_t *rows, struct buffer *out)
{
    size_t widths[MAX_COLUMNS] = {0}, count = json_array_size(rows);
    struct buffer cell = {0};

    for (size_t row = 0; count && row <= count; row++) {
        for (size_t i = 0; columns[i].key; i++) {
            if (columns[i].heading) {
                write_cell(&columns[i], rows, row, &cell);
                widths[i] = size_max(widths[i], buffer_len(&cell));
            }
        }
    }
    for (size_t row = 0; count && row <= count; row++) {
        for (size_t i = 0; columns[i].key; i++) {
            bool last = !columns[i + 1].key;
            int width = columns[i].is_number ? (int)widths[i] : last ? 0 : -(int)widths[i];

            if (columns[i].heading) {
                write_cell(&columns[i], rows, row, &cell);
                buffer_printf(out, "%*s%s", width, buffer_string(&cell), last ? "\n" : "  ");
            }
        }
    }
    buffer_free(&cell);
}

/* ---- The command ---- */

static void print_summary(const struct args *args, const struct summary *summary)
{
    bool only_budgets = args_has(args, "budgets");
    json_t *uses = summary_uses_json(summary), *budgets = summary_budgets_json(summary);
    const json_t *rows = only_budgets ? budgets : uses;
    const struct column *columns = only_budgets ? budget_columns : use_columns;
    struct buffer out = {.limit = SIZE_MAX / 4};

    if (args_has(args, "json")) {
        json_dumpf(rows, stdout, JSON_INDENT(2) | SUMMARY_JSON_FLAGS);
        buffer_add_byte(&out, '\n');
    } else if (args_has(args, "csv")) {
        write_csv(columns, rows, &out);
    } else {
        if (json_array_size(rows) == 0)
            say(only_budgets ? "no budget has been in force" : "no call to a model was counted");
        write_table(columns, rows, &out);
        if (!only_budgets && summary->use_count && summary->standing_count)
            buffer_add_byte(&out, '\n');
        if (!only_budgets)
            write_table(budget_columns, budgets, &out);
    }
    fputs(buffer_string(&out), stdout);
    buffer_free(&out);
    json_decref(uses);
    json_decref(budgets);
}

struct reading {
    struct enquiry enquiry;
    struct event_base *events;
    struct error *err;
    bool ok;
};

static void on_done(struct enquiry *enquiry, const char *failure)
{
    struct reading *reading = CONTAINER_OF(enquiry, struct reading, enquiry);

    reading->ok = !failure || fail(reading->err, "%s", failure);
    event_base_loopbreak(reading->events);
}

static bool read_flags(const struct args *args, struct enquiry *enquiry, struct error *err)
{
    const char *since = args_value(args, "since");
    uint64_t since_ms = 0;

    enquiry->summary.sandbox = args_value(args, "sandbox");
    enquiry->summary.now_ms = clock_wall_ms();
    if (args_has(args, "json") && args_has(args, "csv"))
        return fail_usage(err, "give either --json or --csv");
    if (since && args_has(args, "budgets"))
        return fail_usage(err, "a budget has a period of its own; leave out --since");
    if (since && !moment_parse(since, (uint64_t)enquiry->summary.now_ms, &since_ms, err))
        return false;
    enquiry->since_ms = (int64_t)since_ms;
    return true;
}

static int usage(const struct args *args, struct error *err)
{
    struct reading reading = {.enquiry.done = on_done, .err = err};
    struct context context = {0};

    if (read_flags(args, &reading.enquiry, err) &&
        context_for_command(&context, args, NEED_CONFIG, err)) {
        reading.events = must(event_base_new());
        enquiry_start(&reading.enquiry, reading.events, context.config);
        event_base_dispatch(reading.events);
        if (reading.ok)
            print_summary(args, &reading.enquiry.summary);
        enquiry_end(&reading.enquiry);
        event_base_free(reading.events);
    }
    context_close(&context);
    return 0;
}

static int run_clerk(const struct args *args, struct error *err)
{
    clerk_main(strcmp(args->command->name, FILE_CLERK_COMMAND) == 0, err);
    return 0;
}

static const struct flag usage_flags[] = {
    {"sandbox", "NAME", "only this sandbox and its instances, or NAME/INSTANCE", false},
    {"since", "TIME", "only from then on: an age such as 7d, a date, or a time", false},
    {"budgets", NULL, "only the budgets: what is left, and when each resets", false},
    {"json", NULL, "a JSON list of the use, or of the budgets", false},
    {"csv", NULL, "the same as CSV", false},
    {0},
};

const struct command usage_commands[] = {
    {
        .name = "usage",
        .summary = "Show tokens and dollars used, and what is left of each budget",
        .example = "keysluice usage --since 7d",
        .flags = usage_flags,
        .run = usage,
    },
    {.name = FILE_CLERK_COMMAND, .run = run_clerk},
    {.name = SERVER_CLERK_COMMAND, .run = run_clerk},
    {0},
};
