#include "policy/example.h"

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

    *request = (struct request){.host = &example->host};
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

struct decision example_decide(const struct policy *policy, const struct example *example)
{
    if (example->wanted == REACH_HTTP)
        return policy_decide(policy, &example->request);

    struct decision decision =
        policy_reach(policy, &example->host, example->request.port, example->request.program);
    bool too_narrow = (example->wanted == REACH_TCP && decision.reach != REACH_TCP) ||
                      (example->wanted == REACH_TLS && decision.reach == REACH_HTTP);

    if (decision.verdict == VERDICT_ALLOW && too_narrow)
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

static bool read_expectation(struct loader *loader, const struct yaml_node *map,
                             struct policy_test *test)
{
    static const char *const verdicts[] = {
        [VERDICT_DENY] = "deny", [VERDICT_ALLOW] = "allow", NULL};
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
    static const char *const keys[] = {"request",    "expect",  "reason",
                                       "credential", "program", NULL};
    struct policy *policy = loader->policy;
    struct policy_test test = {
        .place = {.file = node->file, .line = node->line, .column = node->column}};

    if (!yaml_check_keys(node, "a test", keys, NULL, loader->err))
        return false;
    if (!yaml_get(node, "request") || !yaml_get(node, "expect"))
        return yaml_fail(
            node, loader->err,
            "write a test like {request: \"GET https://example.org/\", expect: allow}");
    if (!read_request(loader, node, &test) || !read_expectation(loader, node, &test))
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
