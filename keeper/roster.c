#include "keeper/roster.h"

#include "base/file.h"
#include "base/say.h"
#include "policy/preset.h"

#include <stdlib.h>

/* One entry in the making. */
struct draft {
    struct roster *roster;
    struct context *context;
    const struct roster_entry *before; /* the same sandbox before a reload, or NULL */
    struct roster_entry *entry;
    bool same_policy;    /* as before, so only its credentials can be at fault */
    bool recall_changed; /* see `recall` */
    struct error *err;
};

static void entry_free(struct roster_entry *entry)
{
    arena_free(&entry->arena);
    free(entry);
}

void roster_free(struct roster *roster)
{
    struct roster_entry *entry;
    struct held_credential *held;

    if (!roster)
        return;
    for (size_t at = 0; (entry = table_next(&roster->entries, &at));)
        entry_free(entry);
    for (size_t at = 0; (held = table_next(&roster->credentials, &at));) {
        credential_free(held->fields);
        secret_free(held->secret);
        free(held->json);
        free(held);
    }
    table_free(&roster->entries);
    table_free(&roster->credentials);
    table_free(&roster->sources);
    secret_free(roster->root_key);
    free(roster);
}

const struct roster_entry *roster_find(const struct roster *roster, const char *name)
{
    return table_get(&roster->entries, span_of(name));
}

static const char *copy_string(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, span_of(text)).ptr : NULL;
}

static const char *const *copy_strings(struct arena *arena, const char *const *strings,
                                       size_t count)
{
    const char **copies = arena_alloc(arena, count, sizeof *copies);

    for (size_t i = 0; i < count; i++)
        copies[i] = copy_string(arena, strings[i]);
    return copies;
}

static struct roster_entry *entry_new(const struct sandbox_spec *spec,
                                      const struct policy_source *source)
{
    struct roster_entry *entry = xcalloc(1, sizeof *entry);
    struct arena *arena = &entry->arena;
    struct cidr *sources = arena_alloc(arena, spec->source_count, sizeof *sources);

    for (size_t i = 0; i < spec->source_count; i++)
        sources[i] = spec->sources[i];
    entry->spec = *spec;
    entry->spec.name = copy_string(arena, spec->name);
    entry->spec.identity = copy_string(arena, spec->identity);
    entry->spec.sources = sources;
    entry->policy = (struct policy_source){
        .name = copy_string(arena, source->name),
        .text = arena_copy(arena, source->text),
        .use = copy_strings(arena, source->use, source->use_count),
        .use_count = source->use_count,
        .allow = copy_strings(arena, source->allow, source->allow_count),
        .allow_count = source->allow_count,
    };
    return entry;
}

static const struct held_credential *held_before(const struct draft *draft, const char *name)
{
    for (size_t i = 0; draft->before && i < draft->before->credential_count; i++)
        if (strcmp(draft->before->credentials[i]->fields->name, name) == 0)
            return draft->before->credentials[i];
    return NULL;
}

static const struct credential *find_current(const struct draft *draft, const char *name)
{
    struct credential_lookup lookup = context_lookup(draft->context);

    return lookup.find(lookup.context, name);
}

/* If a secret's removal, or its new hosts, made a live policy invalid, the reload would fail and so
 * keep the old secret in use. Instead its old definition is recalled, and has no value. */
static const struct credential *recall(const struct draft *draft, const char *name)
{
    const struct held_credential *held = held_before(draft, name);
    const struct credential *current = held ? find_current(draft, name) : NULL;

    if (!held || !held->from_vault)
        return NULL;
    if (!current)
        return draft->recall_changed || !preset_find(name) ? held->fields : NULL;
    if (!draft->recall_changed)
        return NULL;

    char *json = credential_to_json(current);
    bool changed = strcmp(json, held->json) != 0;

    free(json);
    return changed ? held->fields : NULL;
}

static const struct credential *find_or_recall(void *draft, const char *name)
{
    const struct credential *recalled = recall(draft, name);

    return recalled ? recalled : find_current(draft, name);
}

static const char *name_at(void *arg, size_t index)
{
    const struct draft *draft = arg;
    struct credential_lookup lookup = context_lookup(draft->context);

    return lookup.name_at(lookup.context, index);
}

static struct policy *load_policy(struct draft *draft)
{
    struct credential_lookup lookup = {find_or_recall, name_at, draft, getenv};
    struct policy_source source = draft->entry->policy;

    source.deny = draft->context->config->deny;
    source.deny_count = draft->context->config->deny_count;
    draft->recall_changed = false;
    if (!draft->same_policy)
        return policy_load(&source, &lookup, draft->err);

    struct error misfit = {0};
    struct policy *policy = policy_load(&source, &lookup, &misfit);

    if (policy)
        return policy;
    say_warning("%s", misfit.message);
    draft->recall_changed = true;
    return policy_load(&source, &lookup, draft->err);
}

static struct secret *fetch_secret(const struct draft *draft, const struct credential *credential,
                                   struct error *why)
{
    if (!recall(draft, credential->name))
        return context_secret(draft->context, credential, why);
    error_set(why, ERROR_FAILURE, "it was removed, or no longer fits the policy of %s",
              draft->entry->spec.name);
    return NULL;
}

static const struct held_credential *hold(struct draft *draft, const struct credential *credential)
{
    char *json = credential_to_json(credential);
    struct held_credential *held = table_get(&draft->roster->credentials, span_of(json));
    struct error why = {0};

    if (held) {
        free(json);
        return held;
    }

    struct secret *secret = fetch_secret(draft, credential, &why);
    enum secret_state state = secret                 ? SECRET_PRESENT
                              : credential->optional ? SECRET_OMITTED
                                                     : SECRET_UNAVAILABLE;

    if (state == SECRET_UNAVAILABLE) {
        if (credential->from_preset && !held_before(draft, credential->name)) {
            *draft->err = why;
            free(json);
            return NULL;
        }
        say_warning("the credential %s is unavailable: %s", credential->name, why.message);
    }
    held = xmalloc(sizeof *held);
    *held = (struct held_credential){
        .fields = credential_copy(credential),
        .json = json,
        .state = state,
        .secret = secret,
        .from_vault = !credential->from_preset &&
                      !config_credential(draft->context->config, credential->name),
    };
    table_put(&draft->roster->credentials, span_of(json), held);
    return held;
}

/* Keeps what the keeper needs of a policy, which is far smaller than the policy. */
static bool take_from_policy(struct draft *draft, const struct policy *policy)
{
    struct roster_entry *entry = draft->entry;
    struct arena *arena = &entry->arena;

    entry->git_setting_count = policy_git_setting_count(policy);
    entry->git_settings = arena_alloc(arena, entry->git_setting_count, sizeof *entry->git_settings);
    for (size_t i = 0; i < entry->git_setting_count; i++) {
        entry->git_settings[i].key = copy_string(arena, policy_git_setting(policy, i)->key);
        entry->git_settings[i].value = copy_string(arena, policy_git_setting(policy, i)->value);
    }
    entry->credential_count = policy_credential_count(policy);
    entry->credentials = arena_alloc(arena, entry->credential_count, sizeof(void *));
    for (size_t i = 0; i < entry->credential_count; i++)
        if (!(entry->credentials[i] = hold(draft, policy_credential(policy, i))))
            return false;
    return true;
}

static struct span source_key(const struct cidr *source)
{
    return span_at(source, sizeof *source);
}

static bool check_is_new(const struct roster *roster, const struct sandbox_spec *spec,
                         struct error *err)
{
    char text[IP_TEXT_SIZE];

    if (roster_find(roster, spec->name))
        return fail_usage(err,
                          "the sandbox %s is defined both in the config and on the command line; "
                          "keep one",
                          spec->name);
    for (size_t i = 0; i < spec->source_count; i++) {
        const struct cidr *source = &spec->sources[i];
        const struct roster_entry *owner = table_get(&roster->sources, source_key(source));

        if (owner)
            return fail_usage(
                err, "the sandboxes %s and %s both have the source %s/%u; give it to one",
                owner->spec.name, spec->name, ip_format(&source->ip, text), source->bits);
    }
    return true;
}

static bool add(struct draft *draft, const struct sandbox_spec *spec,
                const struct policy_source *source, struct policy **loaded)
{
    struct roster *roster = draft->roster;

    if (!check_is_new(roster, spec, draft->err))
        return false;

    struct roster_entry *entry = draft->entry = entry_new(spec, source);
    struct policy *policy = load_policy(draft);

    if (!policy || !take_from_policy(draft, policy)) {
        policy_free(policy);
        entry_free(entry);
        return false;
    }
    if (loaded)
        *loaded = policy;
    else
        policy_free(policy);
    entry->id = draft->before ? draft->before->id : ++roster->last_id;
    table_put(&roster->entries, span_of(entry->spec.name), entry);
    for (size_t i = 0; i < spec->source_count; i++)
        table_put(&roster->sources, source_key(&entry->spec.sources[i]), entry);
    return true;
}

static bool add_from_reader(struct draft *draft, const struct sandbox_spec *spec,
                            struct policy **loaded)
{
    struct arena scratch = {0};
    struct policy_source source = {0};
    bool ok = spec->read_policy(spec->arg, draft->before != NULL, &scratch, &source, draft->err) &&
              add(draft, spec, &source, loaded);

    arena_free(&scratch);
    return ok;
}

static bool add_from_config(struct draft *draft, const struct config_sandbox *sandbox)
{
    struct buffer text = {.limit = POLICY_MAX_BYTES};
    bool ok = file_read(sandbox->policy_path, &text, draft->err);
    struct policy_source source = {.name = sandbox->policy_name, .text = buffer_span(&text)};
    struct sandbox_spec spec = {
        .name = sandbox->name,
        .sources = sandbox->sources,
        .source_count = sandbox->source_count,
    };

    if (!ok)
        error_set(draft->err, ERROR_USAGE, "the sandbox %s: %s", spec.name, draft->err->message);
    ok = ok && add(draft, &spec, &source, NULL);
    buffer_free(&text);
    return ok;
}

const struct roster_entry *roster_add(struct roster *roster, struct context *context,
                                      const struct sandbox_spec *spec, struct policy **policy,
                                      struct error *err)
{
    struct draft draft = {.roster = roster, .context = context, .err = err};

    return add_from_reader(&draft, spec, policy) ? draft.entry : NULL;
}

static bool refill(struct draft *draft, const struct roster *old, enum keeper_role role,
                   enum reload_scope scope)
{
    const struct config *config = draft->context->config;
    bool ok = true;

    draft->same_policy = scope == RELOAD_SECRETS;
    for (size_t at = 0; ok && (draft->before = table_next(&old->entries, &at));) {
        const struct roster_entry *before = draft->before;

        if (draft->same_policy)
            ok = add(draft, &before->spec, &before->policy, NULL);
        else if (before->spec.read_policy)
            ok = config_check_rereadable(before->policy.name, draft->err) &&
                 add_from_reader(draft, &before->spec, NULL);
    }
    if (draft->same_policy || role != KEEPER_DAEMON)
        return ok;
    for (size_t i = 0; ok && i < config->sandbox_count; i++) {
        draft->before = roster_find(old, config->sandboxes[i].name);
        ok = add_from_config(draft, &config->sandboxes[i]);
    }
    return ok;
}

struct roster *roster_rebuild(const struct roster *old, struct context *context,
                              enum keeper_role role, enum reload_scope scope, struct error *err)
{
    struct roster *roster = xcalloc(1, sizeof *roster);
    struct draft draft = {.roster = roster, .context = context, .err = err};

    roster->root_key = secret_new(secret_reveal(vault_root_key(context->vault)));
    roster->last_id = old->last_id;
    if (refill(&draft, old, role, scope))
        return roster;
    roster_free(roster);
    return NULL;
}

struct roster *roster_new(struct context *context, enum keeper_role role, struct error *err)
{
    const struct roster empty = {0};

    return roster_rebuild(&empty, context, role, RELOAD_ALL, err);
}
