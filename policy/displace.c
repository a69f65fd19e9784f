#include "policy/displace.h"

#include "policy/load.h"
#include "policy/preset.h"
#include "policy/trial.h"

struct search {
    const struct host *host;
    const struct credential *credential;
    struct arena *arena;
    struct displaced found;
};

static void write_presets_keys(struct search *search, const struct rule *rule, struct buffer *out)
{
    const struct yaml_node *preset =
        preset_parse(preset_find(search->credential->name), search->arena);
    const struct yaml_node *item = yaml_item(yaml_get(preset, "with_key"), rule->with_key - 1);

    for (size_t i = 0; i < item->count; i++) {
        if (strcmp(item->keys[i]->text, "host") == 0)
            continue;
        buffer_printf(out, ", %s: ", item->keys[i]->text);
        yaml_write_flow(item->items[i], out);
    }
}

static void note_rule(void *context, const struct rule *rule, const struct host_pattern *pattern)
{
    struct search *search = context;
    struct displaced *found = &search->found;
    struct buffer text = {0};

    if (!rule->from_use || rule->credential != search->credential)
        return;
    found->credential = rule->credential;
    if (rule->except.count) {
        found->incomplete = true;
        return;
    }
    buffer_printf(&text, "{host: \"%s\"", search->host->text);
    if (pattern->port)
        buffer_printf(&text, ", ports: [%u]", pattern->port);
    if (rule->with_key)
        write_presets_keys(search, rule, &text);
    buffer_printf(&text, ", credential: %s}", rule->credential->name);
    found->rules = arena_grow(search->arena, found->rules, found->count, sizeof *found->rules);
    found->rules[found->count++] = arena_copy(search->arena, buffer_span(&text)).ptr;
    buffer_free(&text);
}

static const struct credential *named_by(const struct policy *policy, struct span hint)
{
    struct span key = SPAN(", credential: ");
    struct span rest = span_skip(hint, span_find(hint, key) + key.len);
    struct span name = span_take(rest, span_index(rest, '}'));

    for (size_t i = 0; i < policy->credential_count; i++)
        if (span_eq(name, span_of(policy->credentials[i]->name)))
            return policy->credentials[i];
    return NULL;
}

struct displaced policy_displaced_by(const struct policy *policy, const struct host *host,
                                     struct span hint, struct arena *arena)
{
    struct search search = {host, named_by(policy, hint), .arena = arena};
    struct trial trial = trial_open(policy, &(struct request){.host = host});

    if (search.credential && !(trial.replaced & credential_bit(search.credential)))
        index_visit(&policy->index, host, note_rule, &search);
    return search.found;
}
