/* cli/policy.c: the table of `policy` commands, and `policy presets`. */
#include "cli/policy.h"

#include "base/text.h"
#include "cli/audit_log.h"
#include "cli/commands.h"
#include "cli/policy_flags.h"
#include "policy/preset.h"

const char *verdict_name(enum verdict verdict)
{
    return verdict == VERDICT_ALLOW ? "allow" : verdict == VERDICT_ASK ? "ask" : "deny";
}

void add_json_or_null(struct buffer *out, const char *text)
{
    if (text)
        text_json(out, span_of(text));
    else
        buffer_add_string(out, "null");
}

void print_buffer(struct buffer *out)
{
    fputs(buffer_string(out), stdout);
    buffer_free(out);
}

static const char *key_need(const struct yaml_node *file)
{
    if (!yaml_get(file, "credential"))
        return "none";
    return yaml_get(file, "optional") ? "optional" : "required";
}

static void add_preset_json(struct buffer *out, const struct preset *preset, struct arena *arena)
{
    const struct yaml_node *file = preset_parse(preset, arena);
    const struct yaml_node *variables = yaml_get(yaml_get(file, "credential"), "env");

    buffer_printf(out, "{\"name\": \"%s\", \"about\": ", preset->name);
    add_json_or_null(out, yaml_get(file, "about")->text);
    buffer_printf(out, ", \"key\": \"%s\", \"env\": ", key_need(file));
    if (variables)
        yaml_write_flow(variables, out);
    else
        buffer_add_string(out, "[]");
    buffer_add_string(out, ", \"yaml\": ");
    add_json_or_null(out, preset->text);
    buffer_add_byte(out, '}');
}

static void add_preset_line(struct buffer *out, const struct preset *preset, struct arena *arena)
{
    const struct yaml_node *file = preset_parse(preset, arena);
    const struct yaml_node *variables = yaml_get(yaml_get(file, "credential"), "env");
    const char *key = variables ? yaml_item(variables, 0)->text : "-";

    if (yaml_get(file, "optional"))
        key = arena_format(arena, "%s (optional)", key);
    buffer_printf(out, "%-13s %-25s %s\n", preset->name, key, yaml_get(file, "about")->text);
}

static void add_all_presets(struct buffer *out, bool json, struct arena *arena)
{
    if (!json)
        buffer_printf(out, "%-13s %-25s %s\n", "NAME", "KEY", "ALLOWS");
    for (size_t i = 0; i < preset_count(); i++) {
        if (json) {
            buffer_add_string(out, i ? ",\n " : "[");
            add_preset_json(out, preset_at(i), arena);
        } else {
            add_preset_line(out, preset_at(i), arena);
        }
    }
    buffer_add_string(out, json ? "]\n" : "");
}

static void fail_unknown_preset(const char *name, struct arena *arena, struct error *err)
{
    const char **names = arena_alloc(arena, preset_count() + 1, sizeof *names);

    for (size_t i = 0; i < preset_count(); i++)
        names[i] = preset_at(i)->name;

    const char *closest = text_closest(span_of(name), names);

    if (closest)
        error_set(err, ERROR_USAGE, "there is no preset `%s`; did you mean `%s`?", name, closest);
    else
        error_set(err, ERROR_USAGE,
                  "there is no preset `%s`; `keysluice policy presets` lists them", name);
}

static int show_presets(const struct args *args, struct error *err)
{
    const char *name = args->operands.count ? args->operands.items[0] : NULL;
    const struct preset *preset = name ? preset_find(name) : NULL;
    struct arena arena = {0};
    struct buffer out = {0};

    if (!name) {
        add_all_presets(&out, args_has(args, "json"), &arena);
    } else if (!preset) {
        fail_unknown_preset(name, &arena, err);
    } else if (args_has(args, "json")) {
        add_preset_json(&out, preset, &arena);
        buffer_add_byte(&out, '\n');
    } else {
        buffer_add_string(&out, preset->text);
    }
    print_buffer(&out);
    arena_free(&arena);
    return 0;
}

static const struct flag json_flags[] = {
    {"json", NULL, "print JSON", false},
    {0},
};

static const struct flag explain_flags[] = {
    POLICY_FLAGS,
    {"placeholder", "NAME", "the request carries this credential's placeholder", true},
    {"foreign-key", NULL, "the request carries a key of the sandbox's own", false},
    {"override", "METHOD", "the request asks for this method in a header", false},
    {"program", "PATH", "this executable sends the request", false},
    {"header", "'NAME: VALUE'", "the request has this header", true},
    {"body", "TEXT", "the request has this body; @FILE reads it from a file", false},
    {"push", "REF", "the request pushes this ref; :REF deletes it", true},
    {"address", "IP", "the host resolves to this address", false},
    {"json", NULL, "print JSON", false},
    {0},
};

static const struct flag import_flags[] = {
    {"from", "SYSTEM", "the file's format, where it is not told apart by itself", false},
    {"any-program", NULL, "let any program use the rules that name binaries", false},
    {"allow-wider", NULL, "keep rules that would allow more here than in the source", false},
    {0},
};

static const struct flag replay_flags[] = {
    POLICY_FLAGS,
    LOG_FILTER_FLAGS,
    {"json", NULL, "print the differences as JSON", false},
    {0},
};

const struct command policy_commands[] = {
    {
        .name = "policy",
        .summary = "Check, explain, replay or import a policy, or show the presets",
        .example = "keysluice policy explain --use pypi GET https://pypi.org/simple/",
    },
    {
        .name = "policy check",
        .operands = "[FILE]",
        .summary = "Validate a policy, warn of risky rules, and run its tests\n"
                   "Exits 1 if a test fails, and 2 if the file is not valid.",
        .example = "keysluice policy check keysluice.yaml",
        .flags = json_flags,
        .max_operands = 1,
        .run = policy_check_command,
    },
    {
        .name = "policy explain",
        .operands = "METHOD URL",
        .summary = "Say what a policy decides about a request, with no network\n"
                   "Exits 0 if it is allowed, and 1 if not.\n"
                   "CONNECT HOST:PORT asks about a connection.",
        .example = "keysluice policy explain --use pypi GET https://pypi.org/simple/",
        .flags = explain_flags,
        .min_operands = 2,
        .max_operands = 2,
        .run = policy_explain_command,
    },
    {
        .name = "policy replay",
        .summary = "Say which logged requests a policy would decide differently\n"
                   "The exit status is 1 if there are any.",
        .example = "keysluice policy replay --policy new.yaml --since 7d",
        .flags = replay_flags,
        .run = policy_replay_command,
    },
    {
        .name = "policy import",
        .operands = "FILE",
        .summary = "Print another sandbox's policy as one of ours\n"
                   "What cannot be expressed is named on stderr. FILE may be - for stdin.",
        .example = "keysluice policy import sandbox-policy.yaml > keysluice.yaml",
        .flags = import_flags,
        .min_operands = 1,
        .max_operands = 1,
        .run = policy_import_command,
    },
    {
        .name = "policy presets",
        .operands = "[NAME]",
        .summary = "List the presets, or show all that one allows",
        .example = "keysluice policy presets github",
        .flags = json_flags,
        .max_operands = 1,
        .run = show_presets,
    },
    {0},
};
