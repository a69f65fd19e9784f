/* base/error.h: why something failed, in words for the user.
 *
 * A function that can fail takes a `struct error *` last and returns false or NULL. The message
 * says what happened, where, and what to do next. It never holds a secret. */
#pragma once

#include "base/alloc.h"

#include <stdbool.h>

/* The values are the exit statuses. */
enum error_kind {
    ERROR_NONE = 0,
    ERROR_FAILURE = 1,
    ERROR_USAGE = 2, /* bad usage or a bad file */
};

struct error {
    enum error_kind kind;
    bool located; /* the message starts with FILE:LINE:COLUMN, and is printed as it is */
    char message[1024];
};

PRINTF_LIKE(3, 4) void error_set(struct error *err, enum error_kind kind, const char *format, ...);
PRINTF_LIKE(2, 3) void error_set_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(5, 6)
void error_set_at(struct error *err, const char *file, size_t line, size_t column,
                  const char *format, ...);

/* Puts "CONTEXT: " before the message. */
PRINTF_LIKE(2, 3) void error_prefix(struct error *err, const char *format, ...);

static inline bool error_false(void)
{
    return false;
}

/* Each sets `err` and is false, for `return fail(err, ...)`. `fail_errno` adds ": " and errno's
 * text; `fail_at` takes a file, a line and a column first. */
#define fail(err, ...) (error_set(err, ERROR_FAILURE, __VA_ARGS__), error_false())
#define fail_usage(err, ...) (error_set(err, ERROR_USAGE, __VA_ARGS__), error_false())
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), error_false())
#define fail_at(err, ...) (error_set_at(err, __VA_ARGS__), error_false())
