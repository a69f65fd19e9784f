/* keysluice secret list. */
#include "base/say.h"
#include "base/text.h"
#include "cli/secret.h"

#include <jansson.h>
#include <stdlib.h>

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

    json_object_set_new(object, "type", json_string(credential_type_name(credential->type)));
    json_object_set_new(object, "from", json_string(from));
    json_array_append_new(listing->json, object);
    buffer_printf(&line, "%s%c", credential->name, '\0');
    secret_write_hosts(&line, credential);
    buffer_printf(&line, "%s%c%s%c", credential->cleartext ? " (cleartext)" : "", '\0',
                  auth_format(&credential->auth, auth), '\0');
    secret_write_variables(&line, credential);
    buffer_printf(&line, "%c%s", '\0', from);
    if (credential->type != CREDENTIAL_STATIC)
        buffer_printf(&line, " (%s)", credential_type_name(credential->type));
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
    if (configured->from_command)
        return "command";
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

int secret_run_list(const struct args *args, struct error *err)
{
    return with_context(args, NEED_VAULT_IF_ANY, list, err);
}
