/* vault/prompt.h: secrets and passphrases from a person. Each result is for the caller to free.
 *
 * White space around a passphrase never counts, so one that is typed and one in a file agree. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

bool prompt_has_terminal(void);

/* One line from the terminal, with no echo. */
struct secret *prompt_hidden(const char *question, struct error *err);

/* From the terminal if standard input is one; else all of standard input, less one line end. */
struct secret *prompt_value(const char *question, struct error *err);

/* The same for a passphrase. A new one is typed twice, and must be one line that is not empty. */
struct secret *prompt_passphrase(const char *question, struct error *err);
struct secret *prompt_new_passphrase(const char *question, struct error *err);
