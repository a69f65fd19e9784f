#include "cli/commands.h"

#define NAME_TABLE(name) name##_commands,
static const struct command *const tables[] = {COMMAND_TABLES(NAME_TABLE)};

const struct command *command_listed(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (command->summary && index-- == 0)
                return command;
    return NULL;
}

const char *command_word_under(const struct command *command, const struct command *group)
{
    struct span first, second;

    if (!span_cut(span_of(command->name), ' ', &first, &second))
        return group ? NULL : command->name;
    return group && span_eq(first, span_of(group->name)) ? second.ptr : NULL;
}

static const struct command *find(const struct command *group, const char *word)
{
    for (size_t i = 0; word && i < COUNT_OF(tables); i++) {
        for (const struct command *command = tables[i]; command->name; command++) {
            const char *own = command_word_under(command, group);

            if (own && strcmp(own, word) == 0)
                return command;
        }
    }
    return NULL;
}

const struct command *command_take(char ***argv)
{
    const struct command *command = NULL;

    for (const struct command *inner; (inner = find(command, **argv)); ++*argv)
        command = inner;
    return command;
}

struct span command_title(const struct command *command)
{
    struct span summary = span_of(command->summary);

    return span_take(summary, span_index(summary, '\n'));
}
