/* The admin API's calls under /v1/sandboxes. */
#include "keeper/admin_calls.h"
#include "keeper/state.h"

#include <stdlib.h>

static json_t *variables_of(const struct keeper *keeper, const char *sandbox)
{
    json_t *object = must(json_object());
    struct arena arena = {0};
    struct fields variables = {0};

    keeper_variables(keeper, sandbox, NULL, &arena, &variables);
    for (size_t i = 0; i < variables.count; i++)
        json_object_set_new(object, variables.items[i].name.ptr,
                            admin_text(variables.items[i].value));
    arena_free(&arena);
    return object;
}

static json_t *addresses_of(const struct doors *doors, enum listener_kind kind)
{
    json_t *list = must(json_array());
    char text[ENDPOINT_TEXT_SIZE];

    for (const struct door *door = NULL; (door = doors_next(doors, door));)
        if (door->message.kind == kind && !door->message.sandbox && !door->path)
            json_array_append_new(list, json_string(endpoint_format(&door->bound, text)));
    return list;
}

static void call_environment(const struct admin_call *call)
{
    const struct keeper *keeper = call->keeper;
    const struct roster_entry *entry = roster_find(keeper->roster, call->name);
    struct error err = {0};
    char token[TOKEN_SIZE];

    if (!entry || !roster_token(keeper->roster, entry, token)) {
        admin_refuse(call->request, 404, "the daemon has no sandbox named %s; %s", call->name,
                     strcmp(call->name, "default") == 0
                         ? "name another, or start `keysluice serve` with a policy"
                         : "add it under `sandboxes` in the config, and reload");
        return;
    }

    char *trust = keeper_trust_directory(keeper, &err);

    if (!trust) {
        admin_refuse_error(call->request, &err);
        return;
    }
    admin_reply(call->request, 200,
                must(json_pack("{so so ss so}", "variables", variables_of(keeper, call->name),
                               "proxies", addresses_of(&keeper->doors, LISTENER_PROXY), "token",
                               token, "trust_directory", admin_text(span_of(trust)))));
    free(trust);
}

const struct admin_route sandbox_routes[] = {
    {"GET", "/v1/sandboxes/{name}/env", call_environment, NULL, NULL},
    {0},
};
