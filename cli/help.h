/* cli/help.h: --help, which has to fit 24 lines of 80 columns. */
#pragma once

#include "cli/args.h"

#include <stdio.h>

/* NULL prints the overview. */
void help_print(const struct command *command, FILE *out);

/* These two return the columns that they took. */
int help_print_usage(const struct command *command, FILE *out);
int help_print_flag_form(const struct flag *flag, FILE *out);
