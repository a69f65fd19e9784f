/* capture/namespace.h: making and entering namespaces. The caller must have a single thread. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Like fork, into a new user namespace and the others that `flags` (CLONE_NEW*) name. The child
 * returns with every capability there, and with the same user and group IDs as outside: all of
 * them for root, otherwise its own. It dies with its parent. `proc` is an open /proc.
 *
 * On failure it is -1, and the error says how to get what is missing. */
pid_t namespace_fork(int proc, int flags, struct error *err);

/* Opens /proc/PID/ns/KIND, or is -1 with errno set. */
int namespace_open(int proc, pid_t pid, const char *kind);

/* Whether `fd` is the caller's own namespace of that kind. */
bool namespace_is_own(int fd, const char *kind);

/* Enters a network namespace for good, by way of the user namespace that owns it. */
bool namespace_enter_network(int netns, struct error *err);

/* Kills and reaps a child. */
void namespace_end_child(pid_t pid);

/* Adds to `err` what this machine's settings suggest about a refusal with `code`. */
void namespace_add_advice(struct error *err, int code);
