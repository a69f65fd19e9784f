/* keysluice secret set, list and rm. No path here prints a value, or a word that could be one. */
#include "base/say.h"
#include "base/text.h"
#include "cli/change.h"
#include "cli/commands.h"
#include "proxy/mask/matcher.h"
#include "vault/prompt.h"
#include "vault/source.h"

#include <jansson.h>
#include <stdlib.h>

/* Flags that set the credential's field of the same name. */
static const char *const text_fields[] = {"type", "auth", "prefix", "shape", "api"};

static bool has_field_flags(const struct args *args)
{
    for (size_t i = 0; i < COUNT_OF(text_fields); i++)
        if (args_has(args, text_fields[i]))
            return true;
    return args_has(args, "host") || args_has(args, "env") || args_has(args, "cleartext") ||
           args_has(args, "no-cleartext");
}

static bool apply_flags(struct credential *credential, const struct args *args, struct error *err)
{
    struct words hosts = args_values(args, "host"), env = args_values(args, "env");
    bool cleartext = args_has(args, "cleartext"), no_cleartext = args_has(args, "no-cleartext");

    if (cleartext && no_cleartext)
        return fail_usage(err, "give --cleartext or --no-cleartext, not both");
    if (cleartext || no_cleartext)
        credential->cleartext = cleartext;
    for (size_t i = 0; i < COUNT_OF(text_fields); i++) {
        const char *value = args_value(args, text_fields[i]);

        if (value && !credential_set(credential, text_fields[i], value, err))
            return false;
    }
    if (!hosts.count && !credential->host_count)
        return fail_usage(err, "say where this secret may be sent, as in --host api.example.com");
    return (!hosts.count || credential_set_hosts(credential, hosts.items, hosts.count, err)) &&
           (!env.count || credential_set_env(credential, env.items, env.count, err)) &&
           credential_finish(credential, err);
}

/* The config's fields win over stored ones, so flags for such a name would have no effect. */
static struct credential *configured_fields(const struct config *config,
                                            const struct config_credential *configured,
                                            const struct args *args, struct error *err)
{
    const char *name = configured->fields->name;

    if (configured->from_env || configured->from_file)
        error_set(err, ERROR_USAGE,
                  "%s takes the value of %s from %s; change it there, or remove "
                  "its `from`",
                  config->path, name,
                  configured->from_env ? configured->from_env : configured->from_file);
    else if (has_field_flags(args))
        error_set(err, ERROR_USAGE,
                  "%s defines the fields of %s; change them there, and give "
                  "only the value here",
                  config->path, name);
    else
        return credential_copy(configured->fields);
    return NULL;
}

static struct credential *starting_fields(const struct context *context, const struct args *args,
                                          struct error *err)
{
    const char *name = args->operands.items[0];
    const struct config_credential *configured = config_credential(context->config, name);
    struct credential *credential;

    if (configured)
        return configured_fields(context->config, configured, args, err);
    if (vault_secret(context->vault, name))
        return vault_credential(context->vault, name, err);
    if (!(credential = credential_new(name, err)))
        error_set(err, ERROR_USAGE,
                  "a secret's name is up to %d lower-case letters, digits, dots, dashes and "
                  "underscores, and starts with a letter or digit; --env names its variable",
                  CREDENTIAL_NAME_MAX);
    return credential;
}

static struct secret *read_value(const struct context *context, const struct args *args,
                                 const char *name, struct error *err)
{
    const struct secret *stored = vault_secret(context->vault, name);
    char question[CREDENTIAL_NAME_MAX + 32];

    if (args_has(args, "keep-value")) {
        if (!stored)
            error_set(err, ERROR_FAILURE, "%s has no value to keep; leave out --keep-value", name);
        return stored ? secret_new(secret_reveal(stored)) : NULL;
    }
    snprintf(question, sizeof question, "Value of %s (not shown): ", name);

    struct secret *value = prompt_value(question, err);

    if (!value || !source_check(value, "the value", err)) {
        secret_free(value);
        return NULL;
    }
    if (span_trim(secret_reveal(value)).len != secret_len(value))
        say_warning("the value starts or ends with a space, which is kept as part of it");
    if (secret_len(value) < SHORTEST_SECRET)
        say_warning("the value is too short to mask (under %d bytes), so a host that echoes it "
                    "gives it to the sandbox; use a longer one if you can",
                    SHORTEST_SECRET);
    else if (secret_len(value) < SAFE_SECRET)
        say_warning("the value is too short to mask safely (under %d bytes): ordinary text that "
                    "holds it is masked or refused too; use a longer one if you can",
                    SAFE_SECRET);
    return value;
}

static bool looks_like_jwt(struct span value)
{
    struct span header, rest, claims, signature;

    return span_cut(value, '.', &header, &rest) && span_cut(rest, '.', &claims, &signature) &&
           span_starts(header, SPAN("eyJ")) && span_starts(claims, SPAN("eyJ"));
}

/* For a new name only: a placeholder must not change when its secret does. */
static void choose_shape(const struct context *context, const struct args *args,
                         struct credential *credential, const struct secret *value)
{
    if (!vault_secret(context->vault, credential->name) && !args_has(args, "shape") &&
        !config_credential(context->config, credential->name) && !credential->prefix[0] &&
        looks_like_jwt(secret_reveal(value)))
        credential->jwt = true;
}

static void add_hosts(struct buffer *out, const struct credential *credential)
{
    char text[AUTHORITY_SIZE];

    for (size_t i = 0; i < credential->host_count; i++)
        buffer_printf(out, "%s%s", i ? "," : "", host_pattern_format(&credential->hosts[i], text));
}

static void add_variables(struct buffer *out, const struct credential *credential)
{
    for (size_t i = 0; i < credential->env_count; i++)
        buffer_printf(out, "%s%s", i ? "," : "", credential->env[i]);
}

static void say_stored(const struct credential *credential)
{
    struct buffer text = {0};

    buffer_printf(&text, "stored %s for ", credential->name);
    add_hosts(&text, credential);
    buffer_printf(&text, "; `--use %s` puts its placeholder in ", credential->name);
    add_variables(&text, credential);
    say("%s", buffer_string(&text));
    buffer_free(&text);
}

static bool set(struct context *context, const struct args *args, struct error *err)
{
    struct credential *credential = starting_fields(context, args, err);
    struct secret *value = NULL;
    bool done = credential && apply_flags(credential, args, err) &&
                (value = read_value(context, args, credential->name, err));

    if (done) {
        choose_shape(context, args, credential, value);
        done = vault_set(context->vault, credential, value, err);
    }
    if (done) {
        say_stored(credential);
        done = change_announce(context, AUDIT_SECRET_SET, credential->name, err);
    }
    secret_free(value);
    credential_free(credential);
    return done;
}

static int run_set(const struct args *args, struct error *err)
{
    if (args->operands.count > 1 || strchr(args->operands.items[0], '='))
        return fail_usage(err, "give only the name here: other users and the shell's history can "
                               "see a command line. Type the value at the prompt, or pipe it in");
    return with_context(args, NEED_VAULT, set, err);
}

static bool remove_secret(struct context *context, const struct args *args, struct error *err)
{
    const char *name = args->operands.items[0];

    if (!context->vault || !vault_secret(context->vault, name)) {
        if (config_credential(context->config, name))
            return fail(err, "%s is not in the vault; remove it from %s", name,
                        context->config->path);
        return fail(err, "there is no secret named %s; see `keysluice secret list`", name);
    }
    if (!vault_remove(context->vault, name, err))
        return false;
    say("removed %s", name);
    return change_announce(context, AUDIT_SECRET_REMOVE, name, err);
}

static int run_rm(const struct args *args, struct error *err)
{
    return with_context(args, NEED_VAULT_IF_ANY, remove_secret, err);
}

enum {
    COLUMNS = 5,
};

/* Both forms are filled, and one is printed. */
struct listing {
    struct arena arena;
    struct row {
        struct span cells[COLUMNS];
    } * rows;
    size_t count;
    json_t *json;
};

/* `line` is the cells, with a NUL after each. */
static void add_row(struct listing *listing, struct span line)
{
    listing->rows = arena_grow(&listing->arena, listing->rows, listing->count, sizeof(struct row));

    struct row *row = &listing->rows[listing->count++];

    for (size_t i = 0; i < COLUMNS; i++) {
        struct buffer shown = {0};
        struct span cell = {0};

        span_next(&line, '\0', &cell);
        text_escape(&shown, cell);
        row->cells[i] = arena_copy(&listing->arena, buffer_span(&shown));
        buffer_free(&shown);
    }
}

static void add_credential(struct listing *listing, const struct credential *credential,
                           const char *from)
{
    char *fields = credential_to_json(credential), auth[AUTH_TEXT_SIZE];
    json_t *object = must(json_loads(fields, 0, NULL));
    struct buffer line = {0};

    json_object_set_new(object, "from", json_string(from));
    json_array_append_new(listing->json, object);
    buffer_printf(&line, "%s%c", credential->name, '\0');
    add_hosts(&line, credential);
    buffer_printf(&line, "%s%c%s%c", credential->cleartext ? " (cleartext)" : "", '\0',
                  auth_format(&credential->auth, auth), '\0');
    add_variables(&line, credential);
    buffer_printf(&line, "%c%s", '\0', from);
    add_row(listing, buffer_span(&line));
    buffer_free(&line);
    free(fields);
}

static void add_stored(struct listing *listing, const struct context *context)
{
    const char *name;

    for (size_t i = 0; context->vault && (name = vault_name_at(context->vault, i)); i++) {
        struct error problem = {0};

        if (config_credential(context->config, name))
            continue;

        struct credential *credential = vault_credential(context->vault, name, &problem);

        if (credential)
            add_credential(listing, credential, "vault");
        else
            say_warning("%s", problem.message);
        credential_free(credential);
    }
}

static const char *origin_of(const struct config_credential *configured, const struct vault *vault)
{
    if (configured->from_env || configured->from_file)
        return configured->from_env ? "env" : "file";
    return vault && vault_secret(vault, configured->fields->name) ? "vault" : "unset";
}

static void print_table(const struct listing *listing)
{
    size_t widths[COLUMNS] = {0};

    for (size_t row = 0; row < listing->count; row++)
        for (size_t i = 0; i + 1 < COLUMNS; i++)
            widths[i] = size_max(widths[i], listing->rows[row].cells[i].len + 2);
    for (size_t row = 0; row < listing->count; row++) {
        for (size_t i = 0; i < COLUMNS; i++)
            printf("%-*s", (int)widths[i], listing->rows[row].cells[i].ptr);
        putchar('\n');
    }
}

static bool list(struct context *context, const struct args *args, struct error *err)
{
    struct listing listing = {.json = must(json_array())};
    const struct config *config = context->config;

    (void)err;
    add_row(&listing, SPAN("NAME\0HOSTS\0AUTH\0VARIABLES\0FROM"));
    add_stored(&listing, context);
    for (size_t i = 0; i < config->credential_count; i++)
        add_credential(&listing, config->credentials[i].fields,
                       origin_of(&config->credentials[i], context->vault));
    if (args_has(args, "json")) {
        json_dumpf(listing.json, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (json_array_size(listing.json)) {
        print_table(&listing);
    } else {
        say("there are no secrets yet; `keysluice secret set NAME --host HOST` stores one");
    }
    json_decref(listing.json);
    arena_free(&listing.arena);
    return true;
}

static int run_list(const struct args *args, struct error *err)
{
    return with_context(args, NEED_VAULT_IF_ANY, list, err);
}

static const struct flag set_flags[] = {
    {"host", "HOST", "a host it may be sent to, with a port unless that is 443", true},
    {"auth", "AUTH", "bearer (the default), header:NAME[:PREFIX], basic:USER or query:NAME", false},
    {"env", "VAR", "a variable that holds its placeholder (default: NAME_API_KEY)", true},
    {"prefix", "TEXT", "the start of the placeholder, for clients that check it", false},
    {"api", "API", "anthropic, openai, gemini or bedrock: meter it, serve it at the gateway",
     false},
    {"shape", "SHAPE", "plain, or jwt for clients that parse the key", false},
    {"type", "TYPE", "static (the default)", false},
    {"cleartext", NULL, "it may be sent without TLS, as to a local model server", false},
    {"no-cleartext", NULL, "undoes --cleartext", false},
    {"keep-value", NULL, "changes only the fields, and reads no value", false},
    {0},
};

static const struct flag list_flags[] = {
    {"json", NULL, "prints a JSON list", false},
    {0},
};

const struct command secret_commands[] = {
    {
        .name = "secret set",
        .operands = "NAME",
        .summary = "Store a secret, from a prompt or standard input.\n"
                   "A preset's name brings its defaults. An existing name keeps the fields that "
                   "are not given.",
        .example = "keysluice secret set billing --host api.example.com --env BILLING_KEY",
        .flags = set_flags,
        .min_operands = 1,
        .max_operands = SIZE_MAX, /* run_set refuses more, without repeating them */
        .run = run_set,
    },
    {
        .name = "secret list",
        .summary = "List credentials, never their values.",
        .flags = list_flags,
        .run = run_list,
    },
    {
        .name = "secret rm",
        .operands = "NAME",
        .summary = "Remove a secret, also from running proxies.",
        .min_operands = 1,
        .max_operands = 1,
        .run = run_rm,
    },
    {0},
};
