/* cli/main.c: finds the command that was asked for, and runs it. */
#include "base/say.h"
#include "base/secret.h"
#include "base/text.h"
#include "cli/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

enum {
    MAX_COMMANDS = 96,
    STATUS_WRAPPER_FAILED = 125,
};

#define NAME_TABLE(name) name##_commands,
static const struct command *const tables[] = {COMMAND_TABLES(NAME_TABLE)};

/* NULL past the last one. */
static const struct command *command_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}

static const struct command *find_command(const char *first, const char *second)
{
    const struct command *command;

    for (size_t i = 0; (command = command_at(i)); i++) {
        struct span group, verb;

        span_cut(span_of(command->name), ' ', &group, &verb);
        if (span_eq(group, span_of(first)) && span_eq(verb, span_of(second)))
            return command;
    }
    return NULL;
}

/* Lists the commands that start with `group` and a space, or all. Returns how many. */
static size_t list_commands(const char *group, FILE *out)
{
    const struct command *command;
    size_t listed = 0;

    for (size_t i = 0; (command = command_at(i)); i++) {
        struct span first, verb, summary = span_of(command->summary);
        bool has_verb = span_cut(span_of(command->name), ' ', &first, &verb);

        if (!summary.len || (group && !(has_verb && span_eq(first, span_of(group)))))
            continue;
        if (listed++ == 0)
            fputs("Commands:\n", out);
        fprintf(out, "  %-17s %.*s\n", command->name,
                SPAN_ARG(span_take(summary, span_index(summary, '\n'))));
    }
    return listed;
}

static void print_overview(FILE *out)
{
    fputs("keysluice: the only network path of a sandbox. It enforces an allowlist and adds API\n"
          "keys on the way out, so that they never enter the sandbox.\n\n",
          out);
    list_commands(NULL, out);
    fputs("\nExample:\n  keysluice run --use anthropic --use pypi -- claude\n\n"
          "`keysluice COMMAND --help` says more.\n",
          out);
}

static bool asks_for_help(const char *word)
{
    return word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"));
}

static int explain_unknown(char **argv)
{
    const char *names[MAX_COMMANDS + 1] = {0};
    const struct command *command;
    char typed[128];

    if (asks_for_help(argv[1]) && list_commands(argv[0], stdout))
        return 0;
    for (size_t i = 0, n = 0; n < MAX_COMMANDS && (command = command_at(i)); i++)
        if (command->summary)
            names[n++] = command->name;
    snprintf(typed, sizeof typed, "%s %s", argv[0], argv[1] ? argv[1] : "");

    const char *closest = text_closest(span_of(argv[0]), names);

    if (!closest && argv[1])
        closest = text_closest(span_of(typed), names);
    if (closest)
        say("there is no such command; did you mean `keysluice %s`?", closest);
    else if (!list_commands(argv[0], stderr))
        say("there is no command `%s`; see `keysluice --help`", argv[0]);
    return ERROR_USAGE;
}

static int run_command(const struct command *command, char **argv)
{
    struct error err = {0};
    struct args args;
    int status = 0;

    if (args_parse(&args, command, argv, &err)) {
        if (args_has(&args, "help")) {
            command_print_help(command, stdout);
            list_commands(command->name, stdout);
        } else {
            status = command->run(&args, &err);
        }
    }
    args_free(&args);
    if (!err.kind && (fflush(stdout) != 0 || ferror(stdout)))
        error_set_errno(&err, "cannot write the output");
    if (!err.kind)
        return status;
    say_error(&err);
    if (status)
        return status;
    return command->wraps_command ? STATUS_WRAPPER_FAILED : (int)err.kind;
}

/* Otherwise the vault or a socket could be opened as stdout, and be printed to. */
static bool fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    const struct command *command;

    secret_forbid_dumps();
    if (!fill_standard_streams() || sodium_init() < 0) {
        say("cannot start: /dev/null or the system's random numbers are unavailable");
        return ERROR_FAILURE;
    }
    if (argc < 2) {
        print_overview(stderr);
        return ERROR_USAGE;
    }
    if (asks_for_help(argv[1])) {
        print_overview(stdout);
        return 0;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts(PACKAGE_STRING);
        return 0;
    }
    if (argc > 2 && argv[2][0] && (command = find_command(argv[1], argv[2])))
        return run_command(command, argv + 3);
    if ((command = find_command(argv[1], NULL)))
        return run_command(command, argv + 2);
    return explain_unknown(argv + 1);
}
