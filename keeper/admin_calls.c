#include "keeper/admin_calls.h"

#include "base/text.h"
#include "keeper/state.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <stdlib.h>

enum {
    STATUS_BAD_FILE = 422,
};

struct call {
    struct keeper *keeper;
    struct evhttp_request *request;
    struct span name; /* what stood for the route's star */
    struct span query;
};

static const char *title_of(int status)
{
    switch (status) {
    case 200:
        return "OK";
    case 400:
        return "Bad Request";
    case 403:
        return "Forbidden";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    case STATUS_BAD_FILE:
        return "Unprocessable Content";
    default:
        return "Internal Server Error";
    }
}

/* Frees `json`. */
static void reply(struct evhttp_request *request, int status, struct buffer *json)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      status == 200 ? "application/json" : "application/problem+json");
    buffer_add_byte(json, '\n');
    evbuffer_add(evhttp_request_get_output_buffer(request), buffer_span(json).ptr,
                 buffer_len(json));
    evhttp_send_reply(request, status, title_of(status), NULL);
    buffer_free(json);
}

void admin_refuse(struct evhttp_request *request, int status, const char *format, ...)
{
    struct buffer detail = {0}, json = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&detail, format, arguments);
    va_end(arguments);
    buffer_printf(&json, "{\"title\":\"%s\",\"status\":%d,\"detail\":", title_of(status), status);
    text_json(&json, buffer_span(&detail));
    buffer_add_byte(&json, '}');
    buffer_free(&detail);
    reply(request, status, &json);
}

struct pending_reload {
    struct sync_waiter waiter;
    struct evhttp_request *request;
};

static void on_reload_applied(struct sync_waiter *waiter, const char *failure)
{
    struct pending_reload *pending = CONTAINER_OF(waiter, struct pending_reload, waiter);
    struct buffer json = {0};

    if (failure) {
        admin_refuse(pending->request, 500, "it took the change, but then %s", failure);
    } else {
        buffer_add_string(&json, "{\"reloaded\":true}");
        reply(pending->request, 200, &json);
    }
    free(pending);
}

static void call_reload(const struct call *call)
{
    bool only_secrets = span_eq(call->query, SPAN("scope=secrets"));
    struct error err = {0};

    if (call->query.len && !only_secrets) {
        admin_refuse(call->request, 400, "the only query that a reload takes is scope=secrets");
        return;
    }
    if (!keeper_reload(call->keeper, only_secrets ? RELOAD_SECRETS : RELOAD_ALL, &err)) {
        admin_refuse(call->request, err.kind == ERROR_USAGE ? STATUS_BAD_FILE : 500,
                     "it kept its old state: %s", err.message);
        return;
    }

    struct pending_reload *pending = xcalloc(1, sizeof *pending);

    pending->waiter.done = on_reload_applied;
    pending->request = call->request;
    supervisor_sync(call->keeper->supervisor, &pending->waiter);
}

static void write_variables(struct buffer *json, const struct keeper *keeper, const char *sandbox)
{
    struct arena arena = {0};
    struct fields variables = {0};

    keeper_variables(keeper, sandbox, NULL, &arena, &variables);
    buffer_add_string(json, "\"variables\":{");
    for (size_t i = 0; i < variables.count; i++) {
        buffer_add_string(json, i ? "," : "");
        text_json(json, variables.items[i].name);
        buffer_add_byte(json, ':');
        text_json(json, variables.items[i].value);
    }
    buffer_add_byte(json, '}');
    arena_free(&arena);
}

static void write_proxies(struct buffer *json, const struct doors *doors)
{
    const char *separator = "";
    char text[ENDPOINT_TEXT_SIZE];

    buffer_add_string(json, ",\"proxies\":[");
    for (const struct door *door = NULL; (door = doors_next(doors, door));) {
        if (door->message.kind == LISTENER_PROXY && !door->path) {
            buffer_printf(json, "%s\"%s\"", separator, endpoint_format(&door->bound, text));
            separator = ",";
        }
    }
    buffer_add_byte(json, ']');
}

static void call_environment(const struct call *call)
{
    const struct keeper *keeper = call->keeper;
    const struct roster_entry *entry = table_get(&keeper->roster->entries, call->name);
    struct buffer json = {0};
    struct error err = {0};
    char token[TOKEN_SIZE];

    if (!entry || !roster_token(keeper->roster, entry, token)) {
        admin_refuse(call->request, 404, "the daemon has no sandbox named %.*s; %s",
                     SPAN_ARG(call->name),
                     span_eq(call->name, SPAN("default"))
                         ? "name another, or start `keysluice serve` with a policy"
                         : "add it under `sandboxes` in the config, and reload");
        return;
    }

    char *trust = keeper_trust_directory(keeper, &err);

    if (!trust) {
        admin_refuse(call->request, 500, "%s", err.message);
        return;
    }
    buffer_add_byte(&json, '{');
    write_variables(&json, keeper, entry->spec.name);
    write_proxies(&json, &keeper->doors);
    buffer_printf(&json, ",\"token\":\"%s\",\"trust_directory\":", token);
    text_json(&json, span_of(trust));
    buffer_add_byte(&json, '}');
    free(trust);
    reply(call->request, 200, &json);
}

static const struct route {
    const char *path; /* a star stands for one segment */
    enum evhttp_cmd_type method;
    const char *method_name;
    void (*answer)(const struct call *call);
} routes[] = {
    {"/v1/reload", EVHTTP_REQ_POST, "POST", call_reload},
    {"/v1/sandboxes/*/env", EVHTTP_REQ_GET, "GET", call_environment},
};

static bool matches(const struct route *route, struct span path, struct span *name)
{
    struct span before, after;

    if (!span_cut(span_of(route->path), '*', &before, &after))
        return span_eq(path, before);
    if (path.len <= before.len + after.len || !span_starts(path, before) || !span_ends(path, after))
        return false;
    *name = span_take(span_skip(path, before.len), path.len - before.len - after.len);
    return !span_has(*name, '/');
}

void admin_answer(struct keeper *keeper, struct evhttp_request *request)
{
    struct call call = {.keeper = keeper, .request = request};
    struct span path;

    span_cut(span_of(evhttp_request_get_uri(request)), '?', &path, &call.query);
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!matches(route, path, &call.name))
            continue;
        if (route->method == evhttp_request_get_command(request)) {
            route->answer(&call);
            return;
        }
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", route->method_name);
        admin_refuse(request, 405, "this path takes %s", route->method_name);
        return;
    }
    admin_refuse(request, 404, "there is no such call");
}
