#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void out_of_memory(void)
{
    fputs("keysluice: out of memory\n", stderr);
    abort();
}

void *must(void *pointer)
{
    if (!pointer)
        out_of_memory();
    return pointer;
}

void *xmalloc(size_t size)
{
    return must(malloc(size_max(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return must(calloc(size_max(count, 1), size_max(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must(reallocarray(old, size_max(count, 1), size_max(size, 1)));
}

char *xstrdup(const char *text)
{
    return must(strdup(text));
}

char *xformat(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        out_of_memory();
    return text;
}
