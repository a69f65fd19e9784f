/* cli/policy_explain.c: `keysluice policy explain`. */
#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/policy.h"
#include "cli/policy_flags.h"
#include "policy/refusal.h"
#include "policy/trust.h"
#include "proxy/meter/verdict.h"
#include "vault/source.h"

#include <inttypes.h>

struct decision judge_example(const struct context *context, const struct policy *policy,
                              struct example *example, const struct ip *resolved)
{
    size_t limit = context->config->settings.limits.rule_body_size;
    struct body whole = example->body;

    if (whole.text.len > limit)
        example->body =
            (struct body){.state = BODY_TOO_LARGE, .text = span_take(whole.text, limit)};

    const struct request *request = &example->request;
    struct decision decision = example_decide(policy, example);
    struct endpoint pinned;

    example->body = whole;
    if (example->host.is_ip)
        resolved = &example->host.ip;
    if (upstream_pinned(&context->config->settings.upstream, request->host, request->port, &pinned))
        policy_decide_address(policy, request, &decision, &pinned.ip, ADDRESS_PINNED);
    else if (resolved)
        policy_decide_address(policy, request, &decision, resolved, ADDRESS_RESOLVED);
    return decision;
}

struct decision judge_model(const struct context *context, const struct policy *policy,
                            const struct example *example, struct decision decision,
                            struct arena *arena)
{
    return order_judge_example(&example->request, example->body.text,
                               context->config->settings.limits.model_body_size, policy, decision,
                               arena);
}

/* As `run` would, started from this shell. */
static void omit_absent_credentials(struct policy *policy)
{
    for (size_t i = 0; i < policy_credential_count(policy); i++) {
        const struct credential *credential = policy_credential(policy, i);

        if (credential->optional && !source_preset_variable(credential))
            policy_omit_credential(policy, i);
    }
}

static bool show_placeholders(const struct policy *policy, struct words names,
                              struct request *request, struct error *err)
{
    if (names.count > REQUEST_MAX_SHOWN)
        return fail_usage(err, "give at most %d placeholders", REQUEST_MAX_SHOWN);
    for (size_t i = 0; i < names.count; i++) {
        for (size_t k = 0; k < policy_credential_count(policy); k++)
            if (strcmp(policy_credential(policy, k)->name, names.items[i]) == 0)
                request->shown[request->shown_count++] = policy_credential(policy, k);
        if (request->shown_count == i)
            return fail_usage(err, "--placeholder: the policy has no credential `%s`",
                              names.items[i]);
    }
    return true;
}

static bool read_headers(const struct args *args, struct arena *arena, struct fields *fields,
                         struct error *err)
{
    struct words headers = args_values(args, "header");
    struct span name, value;

    fields_add(fields, arena, SPAN("x-http-method-override"),
               span_of(args_value(args, "override")));
    for (size_t i = 0; i < headers.count; i++) {
        if (!span_cut(span_of(headers.items[i]), ':', &name, &value) || !field_name_is_valid(name))
            return fail_usage(err, "write --header like 'Accept: text/event-stream'");
        fields_add(fields, arena, name, span_trim(value));
    }
    return true;
}

static bool read_body(const struct args *args, struct buffer *body, struct error *err)
{
    const char *text = args_value(args, "body");
    struct words refs = args_values(args, "push");

    if (text && refs.count)
        return fail_usage(err, "--push stands for a body; leave it out, or --body");
    if (text && text[0] == '@')
        return file_read(text + 1, body, err);
    buffer_add(body, span_of(text));
    for (size_t i = 0; i < refs.count; i++)
        if (!example_write_push(body, span_of(refs.items[i]), err))
            return false;
    return true;
}

static void add_json(struct buffer *out, const struct decision *decision)
{
    buffer_printf(out, "{\"verdict\": \"%s\", \"reason\": \"%s\", \"rule\": ",
                  verdict_name(decision->verdict), reason_name(decision->reason));
    add_json_or_null(out, decision->rule);
    buffer_add_string(out, ", \"credential\": ");
    add_json_or_null(out, decision->credential ? decision->credential->name : NULL);
    buffer_add_string(out, "}\n");
}

static void add_row(struct buffer *out, const char *label, const char *value)
{
    if (!value || !*value)
        return;
    buffer_printf(out, "%-12s", label);
    text_escape(out, span_of(value));
    buffer_add_byte(out, '\n');
}

static void add_rows(struct buffer *out, const struct request *request,
                     const struct decision *decision)
{
    static const char *const protocols[] = {
        [REACH_HTTP] = "http", [REACH_TLS] = "tls", [REACH_TCP] = "tcp"};
    char text[REFUSAL_TEXT_SIZE];

    add_row(out, "verdict:", verdict_name(decision->verdict));
    if (decision->verdict == VERDICT_DENY) {
        add_row(out, "reason:", reason_name(decision->reason));
        add_row(out, "rule:", decision->rule);
        add_row(out, "detail:", policy_detail(request, decision, text));
        add_row(out, "hint:", policy_hint(request, decision, text));
        return;
    }
    add_row(out, "rule:", decision->rule);
    if (request->method.len)
        add_row(out, "credential:", decision->credential ? decision->credential->name : "none");
    else
        add_row(out, "protocol:", protocols[decision->reach]);
    for (size_t i = 0; i < decision->limits.rate_count; i++)
        add_row(out, "rate:", decision->limits.rates[i]->text);
    if (decision->limits.max_upload_rule)
        buffer_printf(out, "max_upload: %" PRIu64 " bytes\n", decision->limits.max_upload);
}

static int explain_with(const struct args *args, const struct context *context,
                        const struct policy *policy, const struct fields *fields, struct span body,
                        struct error *err)
{
    const char *address = args_value(args, "address");
    struct example example;
    struct host resolved;
    struct buffer out = {0};
    struct arena arena = {0};

    if (!example_parse(span_of(args->operands.items[0]), span_of(args->operands.items[1]), &example,
                       err) ||
        !show_placeholders(policy, args_values(args, "placeholder"), &example.request, err))
        return ERROR_USAGE;
    if (address && !(host_parse(span_of(address), &resolved) && resolved.is_ip))
        return fail_usage(err, "--address takes an IP address, like 10.20.0.5");
    example.request.foreign = args_has(args, "foreign-key");
    example.request.fields = fields;
    example.body.text = body;
    example.request.program = span_of(args_value(args, "program"));

    struct decision decision =
        judge_example(context, policy, &example, address ? &resolved.ip : NULL);

    decision = judge_model(context, policy, &example, decision, &arena);
    if (args_has(args, "json"))
        add_json(&out, &decision);
    else
        add_rows(&out, &example.request, &decision);
    print_buffer(&out);
    example_forget(&example);
    arena_free(&arena);
    return decision.verdict != VERDICT_ALLOW;
}

static int explain(const struct args *args, struct context *context, const struct policy *policy,
                   struct error *err)
{
    struct arena arena = {0};
    struct fields fields = {0};
    struct buffer body = {0};
    int status = ERROR_USAGE;

    if (read_headers(args, &arena, &fields, err) && read_body(args, &body, err))
        status = explain_with(args, context, policy, &fields, buffer_span(&body), err);
    else
        err->kind = ERROR_USAGE;
    buffer_free(&body);
    arena_free(&arena);
    return status;
}

int with_policy(const struct args *args, policy_job_fn *job, struct error *err)
{
    struct context context = {0};
    struct policy_flags flags;
    struct policy *policy = NULL;
    struct error distrust = {0};
    int status = 0;

    if (policy_flags_read(args, POLICY_DISCOVER, &flags, err) &&
        context_for_command(&context, args, NEED_VAULT_IF_ANY, err) &&
        (policy = context_load_policy(&context, &flags.source, err))) {
        if (flags.discovered &&
            !trust_check(context.home, flags.source.name, flags.source.text, &distrust))
            say_warning("`run` will not use ./%s until `keysluice trust`", POLICY_FILE_NAME);
        omit_absent_credentials(policy);
        status = job(args, &context, policy, err);
    }
    policy_free(policy);
    context_close(&context);
    policy_flags_free(&flags);
    return status;
}

int policy_explain_command(const struct args *args, struct error *err)
{
    return with_policy(args, explain, err);
}
