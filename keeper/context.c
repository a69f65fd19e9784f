#include "keeper/context.h"

#include "keeper/home.h"
#include "keeper/sinks.h"
#include "policy/preset.h"
#include "vault/aws_key.h"
#include "vault/login.h"
#include "vault/source.h"
#include "vault/value.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* A shorter value turns up in other text by chance. */
    SHORTEST_FINDABLE_SECRET = 8,
};

bool context_open(struct context *context, const char *config_path, struct error *err)
{
    value_wipe_json_memory();
    *context = (struct context){.home = home_open(err)};
    if (!context->home)
        return false;
    if (config_path && !*config_path)
        return fail_usage(err, "--config needs the name of a file");
    if (!config_path)
        config_path = getenv("KEYSLUICE_CONFIG");
    if (config_path && *config_path)
        context->config_choice = xstrdup(config_path);
    context->config = config_load(context->home, context->config_choice, err);
    return context->config != NULL;
}

static void forget_stored(struct context *context)
{
    struct credential *credential;

    for (size_t at = 0; (credential = table_next(&context->stored, &at));)
        credential_free(credential);
    table_free(&context->stored);
    context->stored = (struct table){0};
}

void context_close(struct context *context)
{
    forget_stored(context);
    vault_close(context->vault);
    config_free(context->config);
    free(context->config_choice);
    free(context->home);
    *context = (struct context){0};
}

bool context_unlock(struct context *context, struct error *err)
{
    if (!context->vault)
        context->vault = vault_open(&context->config->vault, err);
    return context->vault != NULL;
}

bool context_unlock_existing(struct context *context, struct error *err)
{
    if (access(context->config->vault.file, F_OK) != 0 && errno == ENOENT)
        return true;
    return context_unlock(context, err);
}

bool context_reread_vault(struct context *context, struct error *err)
{
    forget_stored(context);
    return vault_reload(context->vault, err);
}

static const struct credential *find_credential(void *arg, const char *name)
{
    struct context *context = arg;
    const struct config_credential *configured = config_credential(context->config, name);
    struct credential *stored = table_get(&context->stored, span_of(name));
    struct error ignored;

    if (configured)
        return configured->fields;
    if (stored || !context->vault || !vault_secret(context->vault, name))
        return stored;
    stored = vault_credential(context->vault, name, &ignored);
    if (stored)
        table_put(&context->stored, span_of(stored->name), stored);
    return stored;
}

static const char *credential_name_at(void *arg, size_t index)
{
    const struct context *context = arg;
    size_t configured = context->config->credential_count;

    if (index < configured)
        return context->config->credentials[index].fields->name;
    return context->vault ? vault_name_at(context->vault, index - configured) : NULL;
}

struct credential_lookup context_lookup(struct context *context)
{
    return (struct credential_lookup){
        .find = find_credential,
        .name_at = credential_name_at,
        .context = context,
        .getenv = getenv,
    };
}

struct policy *context_load_policy(struct context *context, const struct policy_source *source,
                                   struct error *err)
{
    struct credential_lookup lookup = context_lookup(context);
    struct policy_source whole = *source;

    whole.deny = context->config->deny;
    whole.deny_count = context->config->deny_count;
    return policy_load(&whole, &lookup, err);
}

static struct secret *preset_secret(const struct credential *credential, struct error *err)
{
    const char *variable = source_preset_variable(credential);

    if (credential->type == CREDENTIAL_AWS)
        return aws_key_from_environment(err);
    if (variable)
        return source_from_env(variable, err);
    error_set(err, ERROR_USAGE,
              "%s needs a key: run `keysluice secret %s %s`, or start `run` or `serve` with %s set",
              credential->name, login_find(credential->name) ? "import" : "set", credential->name,
              credential->env[0]);
    return NULL;
}

static struct secret *read_aws_key(const char *variable, const char *path, struct error *err)
{
    if (variable && strcmp(variable, "AWS_ACCESS_KEY_ID") == 0)
        return aws_key_from_environment(err);

    struct secret *value = variable ? source_from_env(variable, err) : source_from_file(path, err);

    if (value && aws_key_check(value, variable ? variable : path, err))
        return value;
    secret_free(value);
    return NULL;
}

/* A document is checked where it is used, since reading a key takes milliseconds. */
static struct secret *read_source(const struct config_credential *configured, struct error *err)
{
    const char *variable = configured->from_env, *path = configured->from_file;

    if (configured->fields->type == CREDENTIAL_AWS)
        return read_aws_key(variable, path, err);
    if (value_is_line(configured->fields))
        return variable ? source_from_env(variable, err) : source_from_file(path, err);

    struct secret *value = variable ? source_read_env(variable, err) : source_read_file(path, err);

    if (value)
        source_trim(value);
    return value;
}

/* A stored secret is bound to the hosts it was stored with, so a preset's never stand in. */
struct secret *context_secret(const struct context *context, const struct credential *credential,
                              struct error *err)
{
    const struct config_credential *configured =
        config_credential(context->config, credential->name);

    if (credential->from_preset)
        return preset_secret(credential, err);
    if (configured && (configured->from_env || configured->from_file))
        return read_source(configured, err);
    if (configured && configured->from_command) {
        error_set(err, ERROR_FAILURE, "only a running proxy runs its command");
        return NULL;
    }

    const struct secret *stored =
        context->vault ? vault_secret(context->vault, credential->name) : NULL;

    if (stored)
        return secret_new(secret_reveal(stored));
    error_set(err, ERROR_FAILURE, "the vault has no value for it; run `keysluice secret set %s`",
              credential->name);
    return NULL;
}

struct secret *context_current_secret(struct context *context, const struct credential *credential,
                                      struct error *err)
{
    const struct credential *current = find_credential(context, credential->name);
    char *then = credential_to_json(credential);
    char *now = current ? credential_to_json(current) : NULL;
    bool same = now && strcmp(then, now) == 0;

    free(then);
    free(now);
    if (same)
        return context_secret(context, credential, err);
    error_set(err, ERROR_FAILURE, "it has been changed or removed; run `keysluice reload`");
    return NULL;
}

struct audit_options context_audit_options(const struct context *context)
{
    return (struct audit_options){
        .dir = context->config->audit_dir,
        .seed = (const unsigned char *)secret_reveal(vault_audit_seed(context->vault)).ptr,
        .retain_bytes = context->config->retain_bytes,
        .retain_ms = context->config->retain_ms,
    };
}

struct collector {
    struct arena *arena;
    struct private_things things;
    size_t path_count, variable_count, program_count, login_count;
};

/* NULL is added too: it ends the list. */
static void add_word(struct arena *arena, const char ***list, size_t *count, const char *word)
{
    *list = arena_grow(arena, *list, *count, sizeof **list);
    (*list)[(*count)++] = word ? arena_copy(arena, span_of(word)).ptr : NULL;
}

static void add_path(struct collector *collector, const char *path)
{
    if (path)
        add_word(collector->arena, &collector->things.paths, &collector->path_count, path);
}

static void add_variable(struct collector *collector, const char *name)
{
    add_word(collector->arena, &collector->things.variables, &collector->variable_count, name);
}

static void add_secret(struct collector *collector, struct span value)
{
    struct private_things *things = &collector->things;

    if (value.len == 0)
        return;
    things->secrets =
        arena_grow(collector->arena, things->secrets, things->secret_count, sizeof value);
    things->secrets[things->secret_count++] = arena_copy(collector->arena, value);
}

static void add_value(struct collector *collector, const struct credential *credential,
                      const struct secret *value)
{
    struct oauth2_value parts;
    struct aws_key key;
    struct error ignored;

    if (!value)
        return;
    add_secret(collector, secret_reveal(value));
    if (credential && credential->type == CREDENTIAL_AWS &&
        aws_key_parse(secret_reveal(value), &key)) {
        add_secret(collector, key.secret);
        add_secret(collector, key.token);
    }
    if (credential && credential->type == CREDENTIAL_OAUTH2 &&
        value_read_oauth2(credential, secret_reveal(value), collector->arena, &parts, &ignored)) {
        add_secret(collector, span_of(parts.client_secret));
        add_secret(collector, span_of(parts.refresh_token));
    }
}

/* With the logins of the usual stores, the sandbox could run the command itself. */
static void add_command(struct collector *collector, const char *program)
{
    static const char *const logins[] = {"VAULT_TOKEN", "BAO_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN",
                                         "OP_CONNECT_TOKEN"};

    add_word(collector->arena, &collector->things.programs, &collector->program_count, program);
    for (size_t i = 0; i < COUNT_OF(logins); i++)
        add_variable(collector, logins[i]);
}

static void add_login(struct collector *collector, const struct login *login)
{
    const char *path = login_path(login, collector->arena);

    if (path)
        add_word(collector->arena, &collector->things.logins, &collector->login_count, path);
}

static void add_credential(struct collector *collector, struct context *context, const char *name)
{
    const struct config_credential *configured = config_credential(context->config, name);
    const struct credential *credential = find_credential(context, name);
    const struct secret *stored = context->vault ? vault_secret(context->vault, name) : NULL;
    struct error ignored;

    add_value(collector, credential, stored);
    for (size_t i = 0; credential && i < credential->env_count; i++)
        add_variable(collector, credential->env[i]);
    if (credential && login_of(credential))
        add_login(collector, login_of(credential));
    if (!configured)
        return;
    add_path(collector, configured->from_file);
    if (configured->from_command)
        add_command(collector, configured->from_command[0]);
    if (configured->from_env)
        add_variable(collector, configured->from_env);

    struct secret *value = context_secret(context, configured->fields, &ignored);

    add_value(collector, credential, value);
    secret_free(value);
}

static void add_sink(struct collector *collector, const struct sink_spec *sink)
{
    struct secret *token = sink_read_token(sink, &(struct error){0});

    add_path(collector, sink->token_file);
    if (sink->token_env)
        add_variable(collector, sink->token_env);
    add_value(collector, NULL, token);
    secret_free(token);
}

struct private_things context_private_things(struct context *context, struct arena *arena)
{
    const struct config *config = context->config;
    struct collector collector = {.arena = arena};
    const char *name;

    add_path(&collector, context->home);
    add_path(&collector, config->vault.file);
    add_path(&collector, config->vault.key_file);
    add_path(&collector, config->vault.passphrase_file);
    add_path(&collector, config->audit_dir);
    add_path(&collector, config->gateway_key_path);
    for (size_t i = 0; i < config->sink_count; i++)
        add_sink(&collector, &config->sinks[i]);
    /* A config that holds the upstream proxy's password, or the ledger's, is itself a key file. */
    if (config->settings.upstream.proxy.authorization || config->ledger_has_password)
        add_path(&collector, config->path);
    for (size_t i = 0; (name = credential_name_at(context, i)); i++)
        add_credential(&collector, context, name);
    for (const char *const *variable = preset_key_variables(); *variable; variable++) {
        add_variable(&collector, *variable);
        add_secret(&collector, span_trim(span_of(getenv(*variable))));
    }
    add_variable(&collector, NULL);
    add_word(arena, &collector.things.paths, &collector.path_count, NULL);
    add_word(arena, &collector.things.programs, &collector.program_count, NULL);
    add_word(arena, &collector.things.logins, &collector.login_count, NULL);
    return collector.things;
}

bool context_reveals_secret(const struct private_things *things, struct span text)
{
    for (size_t i = 0; i < things->secret_count; i++) {
        struct span secret = things->secrets[i];

        if (secret.len < SHORTEST_FINDABLE_SECRET ? span_eq(text, secret)
                                                  : span_find(text, secret) < text.len)
            return true;
    }
    return false;
}
