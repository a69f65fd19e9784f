#include "audit/reader.h"

#include "audit/chain.h"
#include "audit/events.h"
#include "audit/lines.h"
#include "base/list.h"
#include "base/say.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_WARNINGS = 10,
};

/* How far one chain has been read. It is open only while it takes part in a merge. */
struct cursor {
    struct segment segment;
    uint64_t offset;
    bool finished;

    struct link link;
    struct segments later; /* the rest of its segments */
    struct lines lines;
    struct span line;
    struct sealed_line parsed;
};

struct reader {
    const struct store *store;
    struct reader_filter filter;
    struct arena arena;
    struct table cursors;
    struct link merging;
    uint64_t skipped;

    void (*on_progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *watcher;
    uint64_t done_bytes, total_bytes;
};

json_t *record_member(json_t *record, const char *path)
{
    struct span rest = span_of(path);

    for (struct span name; record && span_next(&rest, '.', &name);)
        record = json_object_getn(record, name.ptr, name.len);
    return record;
}

struct span record_text(json_t *record, const char *path)
{
    const json_t *text = record_member(record, path);

    return span_at(json_string_value(text), json_string_length(text));
}

uint64_t record_number(json_t *record, const char *path)
{
    json_int_t number = json_integer_value(record_member(record, path));

    return number > 0 ? (uint64_t)number : 0;
}

struct span record_sandbox(json_t *record)
{
    struct span name = record_text(record, "src_endpoint.name");

    return name.len ? name : record_text(record, "unmapped.sandbox");
}

bool record_is_denial(json_t *record)
{
    return record_number(record, "action_id") == 2;
}

struct reader *reader_new(const struct store *store, const struct reader_filter *filter)
{
    struct reader *reader = xcalloc(1, sizeof *reader);

    reader->store = store;
    reader->filter = *filter;
    list_init(&reader->merging);
    return reader;
}

void reader_free(struct reader *reader)
{
    table_free(&reader->cursors);
    arena_free(&reader->arena);
    free(reader);
}

void reader_watch(struct reader *reader,
                  void (*on_progress)(void *context, uint64_t done_bytes, uint64_t total_bytes),
                  void *context)
{
    reader->on_progress = on_progress;
    reader->watcher = context;
}

uint64_t reader_skipped(const struct reader *reader)
{
    return reader->skipped;
}

static bool is_index(const struct cursor *cursor)
{
    return strcmp(cursor->segment.chain, INDEX_CHAIN) == 0;
}

static void count_read(struct reader *reader, const struct cursor *cursor, uint64_t bytes)
{
    if (!reader->on_progress || is_index(cursor))
        return;
    reader->done_bytes += bytes;
    reader->on_progress(reader->watcher, reader->done_bytes, reader->total_bytes);
}

static void skip_line(struct reader *reader, const struct cursor *cursor)
{
    struct store_name name = segment_name(&cursor->segment);

    if (reader->skipped++ < MAX_WARNINGS)
        say_warning("%s/%s: skipped a line that is not a record, before byte %" PRIu64
                    "; run `keysluice audit verify`",
                    reader->store->path, name.text, cursor->offset);
}

static void close_cursor(struct cursor *cursor)
{
    if (cursor->lines.fd >= 0)
        close(cursor->lines.fd);
    lines_free(&cursor->lines);
    cursor->lines = (struct lines){.fd = -1};
    link_remove(&cursor->link);
}

/* Retention replaces the index with a shorter file, which starts at a later record. */
static void rewind_if_replaced(struct cursor *cursor, int fd)
{
    struct lines lines = {.fd = fd};
    struct sealed_line first;
    struct span line;

    if (lines_next(&lines, &line) && seal_parse(line, &first) &&
        first.sequence != cursor->segment.first) {
        cursor->segment.first = first.sequence;
        cursor->offset = 0;
    }
    lines_free(&lines);
}

static bool is_too_old(const struct reader *reader, const struct cursor *cursor, int fd)
{
    /* A file's time comes from a coarser clock than a record's. */
    const uint64_t slack_ms = 2000;
    struct stat status;

    return reader->filter.since_ms && !is_index(cursor) && fstat(fd, &status) == 0 &&
           store_modified_ms(&status) + slack_ms < reader->filter.since_ms &&
           (cursor->later.count || !store_is_live(reader->store, cursor->segment.chain));
}

/* Leaves it closed if there is nothing to read: retention may just have deleted the file. */
static bool open_segment(struct reader *reader, struct cursor *cursor, struct error *err)
{
    struct store_name name = segment_name(&cursor->segment);
    struct error trouble = {0};
    int fd = store_file(reader->store, name.text, O_RDONLY, &trouble);

    if (fd < 0)
        return errno == ENOENT || fail(err, "%s", trouble.message);
    if (is_too_old(reader, cursor, fd)) {
        count_read(reader, cursor,
                   store_bytes(reader->store, (struct segments){&cursor->segment, 1}));
        cursor->finished = !cursor->later.count;
        close(fd);
        return true;
    }
    if (is_index(cursor))
        rewind_if_replaced(cursor, fd);
    cursor->lines = (struct lines){.fd = fd, .offset = cursor->offset};
    list_append(&reader->merging, &cursor->link);
    return true;
}

static bool passes_unparsed(const struct reader_filter *filter, const struct sealed_line *line)
{
    return line->time_ms >= filter->since_ms &&
           (filter->bookkeeping || !events_is_bookkeeping(line->event_code));
}

static bool next_in_segment(struct reader *reader, struct cursor *cursor)
{
    while (cursor->lines.fd >= 0 && lines_next(&cursor->lines, &cursor->line)) {
        count_read(reader, cursor, cursor->lines.offset - cursor->offset);
        cursor->offset = cursor->lines.offset;
        if (!seal_parse(cursor->line, &cursor->parsed)) {
            skip_line(reader, cursor);
            continue;
        }
        cursor->finished = events_is_note(cursor->parsed.event_code, NOTE_CLOSE);
        if (passes_unparsed(&reader->filter, &cursor->parsed))
            return true;
    }
    return false;
}

/* Moves on to the chain's next record, or leaves the merge. */
static bool advance(struct reader *reader, struct cursor *cursor, struct error *err)
{
    while (!next_in_segment(reader, cursor)) {
        struct store_name name = segment_name(&cursor->segment);
        int error = cursor->lines.error;

        close_cursor(cursor);
        if (error)
            return fail(err, "cannot read %s/%s: %s", reader->store->path, name.text,
                        strerror(error));
        if (!cursor->later.count)
            break;
        cursor->segment = *cursor->later.items++;
        cursor->later.count--;
        cursor->offset = 0;
        if (!open_segment(reader, cursor, err))
            return false;
    }
    return true;
}

static bool join_merge(struct reader *reader, struct segments chain, struct error *err)
{
    struct cursor *cursor = table_get(&reader->cursors, span_of(chain.items[0].chain));

    if (!cursor) {
        struct span key = arena_copy(&reader->arena, span_of(chain.items[0].chain));

        cursor = arena_alloc(&reader->arena, 1, sizeof *cursor);
        *cursor = (struct cursor){.segment = chain.items[0], .lines.fd = -1};
        table_put(&reader->cursors, key, cursor);
    }
    while (chain.count && chain.items[0].first <= cursor->segment.first)
        chain = (struct segments){chain.items + 1, chain.count - 1};
    cursor->later = chain;
    return cursor->finished || (open_segment(reader, cursor, err) && advance(reader, cursor, err));
}

static struct cursor *earliest(struct reader *reader)
{
    struct cursor *best = NULL;

    for (struct link *link = reader->merging.next; link != &reader->merging; link = link->next) {
        struct cursor *cursor = CONTAINER_OF(link, struct cursor, link);

        if (!best || cursor->parsed.time_ms < best->parsed.time_ms)
            best = cursor;
    }
    return best;
}

/* Chains join only when the merge reaches their start, so few files are open at a time. */
static bool has_started_by(const char *chain, const struct cursor *cursor)
{
    char now[CHAIN_NAME_SIZE];

    chain_name_for_time(cursor->parsed.time_ms, now);
    return strncmp(chain, now, strlen(now)) <= 0;
}

static bool passes(const struct reader_filter *filter, json_t *record)
{
    struct span sandbox = record_sandbox(record), wanted = span_of(filter->sandbox);

    if (filter->denied_only && !record_is_denial(record))
        return false;
    return !filter->sandbox || span_eq(sandbox, wanted) ||
           span_eq(span_take(sandbox, span_index(sandbox, '/')), wanted);
}

static bool give(struct reader *reader, struct cursor *cursor, reader_record_fn *on_record,
                 void *context)
{
    json_t *record = json_loadb(cursor->line.ptr, cursor->line.len,
                                JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    bool go_on = true;

    if (!record)
        skip_line(reader, cursor);
    else if (passes(&reader->filter, record))
        go_on = on_record(context, cursor->line, record);
    json_decref(record);
    return go_on;
}

static bool merge(struct reader *reader, struct segments waiting, reader_record_fn *on_record,
                  void *context, struct error *err)
{
    struct segment index = {.chain = INDEX_CHAIN};
    bool fine = join_merge(reader, (struct segments){&index, 1}, err);

    if (reader->on_progress)
        reader->total_bytes = store_bytes(reader->store, waiting);
    while (fine) {
        struct cursor *cursor = earliest(reader);

        if (waiting.count && (!cursor || has_started_by(waiting.items[0].chain, cursor))) {
            struct segments chain = segments_of(waiting, waiting.items[0].chain);

            waiting = (struct segments){waiting.items + chain.count, waiting.count - chain.count};
            fine = join_merge(reader, chain, err);
        } else if (cursor && give(reader, cursor, on_record, context)) {
            fine = advance(reader, cursor, err);
        } else {
            break;
        }
    }
    return fine;
}

bool reader_read(struct reader *reader, reader_record_fn *on_record, void *context,
                 struct error *err)
{
    struct arena arena = {0};
    struct segments segments;
    bool fine = store_segments(reader->store, &arena, &segments, err) &&
                merge(reader, segments, on_record, context, err);

    while (!list_is_empty(&reader->merging))
        close_cursor(CONTAINER_OF(reader->merging.next, struct cursor, link));
    arena_free(&arena);
    return fine;
}

struct span record_method(json_t *record)
{
    uint64_t class = record_number(record, "class_uid");
    struct span method = record_text(record, "http_request.http_method");
    struct span protocol = record_text(record, "app_protocol_name");

    if (class == OCSF_DNS)
        return SPAN("DNS");
    if (class == OCSF_NETWORK)
        return span_eq(protocol, SPAN("tls")) ? SPAN("TLS") : SPAN("TCP");
    return method.len ? method : record_text(record, "activity_name");
}

uint64_t record_count(json_t *record)
{
    uint64_t count = record_number(record, "count");

    return count ? count : 1;
}
