/* cli/args.h: commands and their flags as tables, for parsing, help, the manual and completion. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdio.h>

struct flag {
    const char *name;  /* without the dashes; NULL ends a table */
    const char *value; /* what to call its value, or NULL if it takes none: see complete.c */
    const char *help;
    bool repeats;
};

struct args;

struct command {
    const char *name;     /* one or two words; NULL ends a table */
    const char *operands; /* for the usage line, such as "NAME [FILE]" */
    const char *summary;  /* a title, then lines of detail; NULL hides an internal command */
    const char *example;
    const struct flag *flags;
    const struct flag *rare_flags; /* the help only names these; the manual describes them */
    size_t min_operands, max_operands;
    bool wraps_command; /* flags end at the first operand, and our own failure is status 125 */

    /* Returns the exit status. If it sets `err`, the message is printed, and a status of 0 is
     * replaced by the error's kind: `return fail(err, ...)` does the right thing.
     * NULL for a word that only heads others, as `vault` does. */
    int (*run)(const struct args *args, struct error *err);
};

/* Those that every command takes. */
extern const struct flag common_flags[];

/* All the flags of a command, the common ones last, and then NULL. */
const struct flag *command_flag(const struct command *command, size_t index);

/* Strings, with a NULL after the last. */
struct words {
    const char **items;
    size_t count;
};

struct args {
    const struct command *command;
    struct words operands;
    struct words *given; /* one for each flag */
    struct arena arena;
};

/* `argv` is what follows the command's name. Free `args` even if this fails. */
bool args_parse(struct args *args, const struct command *command, char **argv, struct error *err);
void args_free(struct args *args);

/* A flag that the command does not have was not given. */
bool args_has(const struct args *args, const char *flag);
const char *args_value(const struct args *args, const char *flag); /* or NULL */
struct words args_values(const struct args *args, const char *flag);

/* For a flag whose value is called `a|b|c`: the place of the one given, in any case. With none,
 * `*choice` is left alone. */
bool args_choice(const struct args *args, const char *flag, unsigned *choice, struct error *err);
