#include "policy/example.h"

#include "policy/content/git.h"
#include "policy/load.h"

struct scheme {
    const char *name;
    uint16_t port;
    enum reach reach;
    bool secure, websocket;
};

static const struct scheme *take_scheme(struct span *url, bool connect)
{
    static const struct scheme tunnel = {"", 443, REACH_DENIED, false, false};
    static const struct scheme schemes[] = {
        {"https://", 443, REACH_HTTP, true, false}, {"http://", 80, REACH_HTTP, false, false},
        {"wss://", 443, REACH_HTTP, true, true},    {"ws://", 80, REACH_HTTP, false, true},
        {"tls://", 443, REACH_TLS, false, false},   {"tcp://", 443, REACH_TCP, false, false},
    };
    size_t slash = span_index(*url, '/');

    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (span_starts_nocase(*url, span_of(schemes[i].name))) {
            *url = span_skip(*url, strlen(schemes[i].name));
            return connect && schemes[i].reach == REACH_HTTP ? NULL : &schemes[i];
        }
    }
    if (slash && slash < url->len && url->ptr[slash - 1] == ':')
        return NULL;
    return connect ? &tunnel : &schemes[0];
}

bool example_parse(struct span method, struct span url, struct example *example, struct error *err)
{
    const struct scheme *scheme = take_scheme(&url, span_eq_nocase(method, SPAN("CONNECT")));
    struct request *request = &example->request;

    if (!field_name_is_valid(method))
        return fail_usage(err, "write a method and then a URL, like GET https://example.org/");
    if (!scheme)
        return fail_usage(err, "a URL starts with https://, http://, wss:// or ws://; for a "
                               "connection, write CONNECT HOST:PORT");
    url = span_take(url, span_index(url, '#'));

    size_t end = size_min(span_index(url, '/'), span_index(url, '?'));

    *example = (struct example){.request = {.host = &example->host, .content = &example->content}};
    if (!authority_parse(span_take(url, end), &example->host, &request->port))
        return fail_usage(err,
                          "the URL has no valid host; write one like https://example.org:8443/ "
                          "or https://[2001:db8::1]/, with no user or password");
    if (!request->port)
        request->port = scheme->port;
    example->wanted = scheme->reach;
    if (scheme->reach == REACH_HTTP) {
        request->method = method;
        request->target = span_skip(url, end);
        request->secure = scheme->secure;
        request->websocket = scheme->websocket;
    }
    return true;
}

bool example_write_push(struct buffer *out, struct span ref, struct error *err)
{
    bool deletes = span_starts(ref, SPAN(":"));

    ref = span_skip(ref, deletes);
    if (!git_ref_is_valid(ref) || ref.len > CONTENT_MAX_NAME)
        return fail_usage(err, "write a ref in full, like refs/heads/main, or :refs/heads/old to "
                               "delete one");
    buffer_truncate(out, buffer_len(out) - size_min(buffer_len(out), strlen("0000")));
    buffer_printf(out, "%04zx%040d %040d %.*s0000", 4 + 2 * 41 + ref.len, 1, deletes ? 0 : 2,
                  SPAN_ARG(ref));
    return true;
}

void example_forget(struct example *example)
{
    content_free(&example->content);
}

static struct decision decide_request(const struct policy *policy, struct example *example)
{
    struct decision decision;

    while ((decision = policy_decide(policy, &example->request)).needs)
        content_read(&example->content, decision.needs, &example->request, &example->body);
    return decision;
}

struct decision example_decide(const struct policy *policy, struct example *example)
{
    if (example->wanted == REACH_HTTP)
        return decide_request(policy, example);

    example->request.opaque = example->wanted == REACH_TCP;

    struct decision decision = policy_connect(policy, &example->request);
    bool too_narrow = (example->wanted == REACH_TCP && decision.reach != REACH_TCP) ||
                      (example->wanted == REACH_TLS && decision.reach == REACH_HTTP);

    if (decision.verdict != VERDICT_DENY && too_narrow)
        return (struct decision){.reason = REASON_REQUEST_NOT_ALLOWED};
    decision.wanted = example->wanted;
    return decision;
}

static bool read_request(struct loader *loader, const struct yaml_node *map,
                         struct policy_test *test)
{
    struct arena *arena = &loader->policy->arena;
    struct example *example = arena_alloc(arena, 1, sizeof *example);
    const struct yaml_node *node = yaml_get(map, "request");
    const char *program = NULL;
    struct span method, url;

    if (!yaml_text(node, "request", &test->text, loader->err) ||
        !yaml_text(yaml_get(map, "program"), "program", &program, loader->err))
        return false;
    test->text = arena_copy(arena, span_trim(span_of(test->text))).ptr;
    test->example = example;
    span_cut(span_of(test->text), ' ', &method, &url);
    if (!example_parse(method, span_trim(url), example, loader->err))
        return yaml_locate(node, loader->err);
    example->request.program = arena_copy(arena, span_of(program));
    return true;
}

static bool read_headers(struct loader *loader, const struct yaml_node *map,
                         struct request *request)
{
    struct arena *arena = &loader->policy->arena;
    const char *value = NULL;

    if (!map)
        return true;
    if (map->kind != YAML_MAP)
        return yaml_fail(map, loader->err, "write `headers` like {Accept: text/event-stream}");

    struct fields *fields = arena_alloc(arena, 1, sizeof *fields);

    request->fields = fields;
    for (size_t i = 0; i < map->count; i++) {
        if (!yaml_text(map->items[i], map->keys[i]->text, &value, loader->err))
            return false;
        fields_add(fields, arena, arena_copy(arena, span_of(map->keys[i]->text)),
                   arena_copy(arena, span_of(value)));
    }
    return true;
}

/* A body that is a map or a list stands for that JSON. */
static bool write_body(const struct yaml_node *map, struct buffer *out, struct error *err)
{
    const struct yaml_node *body = yaml_get(map, "body"), *push = yaml_get(map, "push");

    if (body && push)
        return yaml_fail(push, err, "`push` stands for a body; remove it, or `body`");
    if (body && !(body->kind <= YAML_TEXT ? buffer_add_string(out, body->text)
                                          : yaml_write_flow(body, out)))
        return yaml_fail(body, err, "this body is too large or too deep; shorten it");
    for (size_t i = 0; i < yaml_count(push); i++)
        if (!example_write_push(out, span_of(yaml_item(push, i)->text), err))
            return yaml_locate(yaml_item(push, i), err);
    return true;
}

static bool read_body(struct loader *loader, const struct yaml_node *map, struct example *example)
{
    struct buffer text = {0};
    bool ok = write_body(map, &text, loader->err);

    loader->body_bytes += buffer_len(&text);
    example->body.text = arena_copy(&loader->policy->arena, buffer_span(&text));
    buffer_free(&text);
    return ok && (loader->body_bytes <= YAML_MAX_BYTES ||
                  yaml_fail(map, loader->err, "the tests' bodies exceed 16 MiB; shorten them"));
}

static bool read_expectation(struct loader *loader, const struct yaml_node *map,
                             struct policy_test *test)
{
    static const char *const verdicts[] = {
        [VERDICT_DENY] = "deny", [VERDICT_ALLOW] = "allow", [VERDICT_ASK] = "ask", NULL};
    const char *reasons[REASON_COUNT + 1] = {0};
    int verdict = 0, reason = -1;

    for (int i = 0; i < REASON_COUNT; i++)
        reasons[i] = reason_name((enum reason)i);
    if (!yaml_choice(yaml_get(map, "expect"), "expect", verdicts, &verdict, loader->err) ||
        !yaml_choice(yaml_get(map, "reason"), "reason", reasons, &reason, loader->err) ||
        !yaml_text(yaml_get(map, "credential"), "credential", &test->credential, loader->err))
        return false;
    test->expect = (enum verdict)verdict;
    test->reason = reason < 0 ? NULL : reasons[reason];
    if (test->credential)
        test->credential = arena_copy(&loader->policy->arena, span_of(test->credential)).ptr;
    return true;
}

bool load_test(struct loader *loader, const struct yaml_node *node)
{
    static const char *const keys[] = {"request", "headers",    "body",    "push", "expect",
                                       "reason",  "credential", "program", NULL};
    struct policy *policy = loader->policy;
    struct policy_test test = {
        .place = {.file = node->file, .line = node->line, .column = node->column}};

    if (!yaml_check_keys(node, "a test", keys, loader->err))
        return false;
    if (!yaml_get(node, "request") || !yaml_get(node, "expect"))
        return yaml_fail(
            node, loader->err,
            "write a test like {request: \"GET https://example.org/\", expect: allow}");
    if (!read_request(loader, node, &test) ||
        !read_headers(loader, yaml_get(node, "headers"), &test.example->request) ||
        !read_body(loader, node, test.example) || !read_expectation(loader, node, &test))
        return false;
    policy->tests = arena_grow(&policy->arena, policy->tests, policy->test_count, sizeof test);
    policy->tests[policy->test_count++] = test;
    return true;
}

size_t policy_test_count(const struct policy *policy)
{
    return policy->test_count;
}

const struct policy_test *policy_test(const struct policy *policy, size_t index)
{
    return &policy->tests[index];
}

bool policy_test_passes(const struct policy_test *test, const struct decision *decision)
{
    const char *sent = decision->credential ? decision->credential->name : "none";

    return decision->verdict == test->expect &&
           (!test->reason || strcmp(test->reason, reason_name(decision->reason)) == 0) &&
           (!test->credential || strcmp(test->credential, sent) == 0);
}
