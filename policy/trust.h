/* policy/trust.h: which discovered policies the user has accepted.
 *
 * A cloned repository, or the sandbox itself, can write ./keysluice.yaml. So trust covers a path
 * and the exact bytes there. The accepted text is kept in the home, to show what has changed.
 */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define POLICY_FILE_NAME "keysluice.yaml"

/* In all three, `text` is what the caller read from `path` and is about to use, so that the file
 * cannot change between the check and the use. */

/* Fails, saying what to run, unless `text` was accepted for `path`. Never prompts: for `reload`. */
bool trust_check(const char *home, const char *path, struct span text, struct error *err);

/* The same, but when standard input and standard error are a terminal it shows the difference
 * and asks. Blocks for the answer. */
bool trust_check_or_ask(const char *home, const char *path, struct span text, struct error *err);

/* Shows the difference on standard error, and accepts. */
bool trust_accept(const char *home, const char *path, struct span text, struct error *err);
