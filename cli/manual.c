/* cli/manual.c: the commands as Markdown, from which the build makes keysluice(1). */
#include "cli/commands.h"
#include "cli/help.h"

static void print_flags(const struct flag *flag)
{
    for (; flag && flag->name; flag++) {
        fputs("| `", stdout);
        help_print_flag_form(flag, stdout);
        printf("` | %s |\n", flag->help);
    }
}

static void print_command(const struct command *command)
{
    struct span title = command_title(command);

    fputs("### ", stdout);
    help_print_usage(command, stdout);
    printf("\n\n%.*s.%s\n\n| | |\n|---|---|\n", SPAN_ARG(title), command->summary + title.len);
    print_flags(command->flags);
    print_flags(command->rare_flags);
    printf("\n```\n%s\n```\n\n", command->example);
}

static int manual(const struct args *args, struct error *err)
{
    const struct command *command;

    (void)args;
    (void)err;
    puts("## Commands\n\nEvery command takes these flags. One that ends in `...` may be repeated.\n"
         "\n| | |\n|---|---|");
    print_flags(common_flags);
    puts("");
    for (size_t i = 0; (command = command_listed(i)); i++)
        if (command->run)
            print_command(command);
    return 0;
}

const struct command manual_commands[] = {
    {.name = "internal-manual", .run = manual},
    {0},
};
