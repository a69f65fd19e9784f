#include "base/error.h"

#include "base/buffer.h"

#include <errno.h>
#include <stdio.h>

/* Messages are built aside, so that the old one may be an argument of the new. */
static void store(struct error *err, enum error_kind kind, struct buffer *text)
{
    err->kind = kind;
    err->located = false;
    snprintf(err->message, sizeof err->message, "%s", buffer_string(text));
    buffer_free(text);
}

void error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    store(err, kind, &text);
}

void error_set_errno(struct error *err, const char *format, ...)
{
    int cause = errno;
    struct buffer text = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    buffer_printf(&text, ": %s", strerror(cause));
    store(err, ERROR_FAILURE, &text);
    errno = cause;
}

void error_set_at(struct error *err, const char *file, size_t line, size_t column,
                  const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;

    buffer_printf(&text, "%s:%zu:%zu: ", file, line, column);
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    store(err, ERROR_USAGE, &text);
    err->located = true;
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    buffer_printf(&text, ": %s", err->message);
    store(err, err->kind, &text);
}
