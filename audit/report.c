#include "audit/report.h"

#include "audit/chain.h"
#include "audit/reader.h"

enum {
    FIRST_SLOT_MS = 1000,
};

static struct tally *tally_of(struct report *report, struct table *table, struct span name,
                              struct span note)
{
    struct tally *tally = table_get(table, name);

    if (!tally && table->count >= REPORT_MAX_ROWS) {
        name = SPAN("(all others)");
        note = SPAN("");
        tally = table_get(table, name);
    }
    if (!tally) {
        struct span key = arena_copy(&report->arena, name);

        tally = arena_alloc(&report->arena, 1, sizeof *tally);
        tally->name = key.ptr;
        tally->note = arena_copy(&report->arena, note).ptr;
        table_put(table, key, tally);
    }
    return tally;
}

static void note_time(struct tally *tally, uint64_t ms)
{
    if (!tally->first_ms || ms < tally->first_ms)
        tally->first_ms = ms;
    if (ms > tally->last_ms)
        tally->last_ms = ms;
}

static void add(struct tally *tally, json_t *record)
{
    json_t *usd = record_member(record, "unmapped.usd");

    note_time(tally, record_number(record, "time"));
    *(record_is_denial(record) ? &tally->denied : &tally->allowed) += record_count(record);
    tally->bytes_out += record_number(record, "traffic.bytes_out");
    tally->bytes_in += record_number(record, "traffic.bytes_in");
    tally->tokens_in += record_number(record, "message_context.prompt_tokens");
    tally->tokens_out += record_number(record, "message_context.completion_tokens");
    tally->usd += json_number_value(usd);
    tally->unpriced += !usd && record_member(record, "ai_model") && !record_is_denial(record);
}

static void widen(uint64_t slots[REPORT_SLOTS])
{
    for (size_t i = 0; i < REPORT_SLOTS; i++)
        slots[i] = 2 * i < REPORT_SLOTS ? slots[2 * i] + slots[2 * i + 1] : 0;
}

/* Records come in order of time, apart from a clock that was set back. */
static void add_to_timeline(struct report *report, json_t *record)
{
    uint64_t ms = record_number(record, "time");

    if (!report->slot_ms) {
        report->slot_ms = FIRST_SLOT_MS;
        report->start_ms = ms - ms % FIRST_SLOT_MS;
    }

    uint64_t offset = ms > report->start_ms ? ms - report->start_ms : 0;

    for (; offset / report->slot_ms >= REPORT_SLOTS; report->slot_ms *= 2) {
        widen(report->allowed);
        widen(report->denied);
    }
    (record_is_denial(record) ? report->denied : report->allowed)[offset / report->slot_ms] +=
        record_count(record);
}

static void add_denial(struct report *report, json_t *record, struct span host)
{
    struct buffer name = {0};

    buffer_printf(&name, "%.*s: %.*s", SPAN_ARG(host),
                  SPAN_ARG(record_text(record, "status_code")));
    add(tally_of(report, &report->denials, buffer_span(&name),
                 record_text(record, "unmapped.hint")),
        record);
    buffer_free(&name);
}

void report_count(struct report *report, json_t *record)
{
    uint64_t class = record_number(record, "class_uid");
    struct span host = record_text(record, "dst_endpoint.hostname");
    struct span credential = record_text(record, "unmapped.credential");
    struct span model = record_text(record, "ai_model.name");

    if (class != OCSF_HTTP && class != OCSF_NETWORK)
        return;
    if (!host.len)
        host = record_text(record, "dst_endpoint.ip");
    if (!host.len)
        host = SPAN("(no host)");

    struct tally *at_host = tally_of(report, &report->hosts, host, record_sandbox(record));

    note_time(at_host, record_number(record, "time"));
    if (record_number(record, "time") < report->since_ms)
        return;
    add(&report->all, record);
    add(at_host, record);
    add_to_timeline(report, record);
    if (record_is_denial(record))
        add_denial(report, record, host);
    if (credential.len)
        add(tally_of(report, &report->credentials, credential, host), record);
    if (model.len)
        add(tally_of(report, &report->models, model, SPAN("")), record);
}

void report_free(struct report *report)
{
    table_free(&report->hosts);
    table_free(&report->denials);
    table_free(&report->credentials);
    table_free(&report->models);
    arena_free(&report->arena);
}
