/* capture/syscalls.h: the system calls that would lead out of a sandbox's namespaces. */
#pragma once

#include "base/error.h"

/* Refuses them for this process and all that it starts, and sets no_new_privs. */
bool syscalls_restrict(struct error *err);
