/* proxy/confine_layers.h: the two kernel filters behind confine.h. Both need no_new_privs. */
#pragma once

#include "base/error.h"

/* LeakSanitizer stops the process with a tracer of its own and reads /proc, so a sanitizer build
 * is confined a little less. It is for tests only. */
#if defined(__SANITIZE_ADDRESS__)
#define CONFINE_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CONFINE_SANITIZED 1
#endif
#endif
#ifndef CONFINE_SANITIZED
#define CONFINE_SANITIZED 0
#endif

/* Landlock: which files may be read, and the one directory that may be changed, or NULL. */
bool confine_files(const char *directory, struct error *err);

/* seccomp: which system calls may be made. Files and the network are never both open. */
bool confine_calls(bool writes_files, struct error *err);
