#include "tests/fuzz/fuzz.h"

#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct span every_file;
bool understood;

void unexpected(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
    abort();
}

uint8_t take_byte(struct span *input)
{
    uint8_t byte = input->len ? (uint8_t)input->ptr[0] : 0;

    *input = span_skip(*input, 1);
    return byte;
}

struct span take_line(struct span *input)
{
    struct span line;

    span_cut(*input, '\n', &line, input);
    return line;
}

bool is_fit_for_terminal(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (((unsigned char)text.ptr[i] < ' ' && text.ptr[i] != '\n') || text.ptr[i] == 0x7f)
            return false;
    return true;
}

bool differs_only_by_stars(struct span text, struct span masked)
{
    for (size_t i = 0; i < size_min(text.len, masked.len); i++)
        if (masked.ptr[i] != text.ptr[i] && masked.ptr[i] != '*')
            return false;
    return text.len == masked.len;
}

bool cut_next(struct cutter *cut)
{
    size_t len = cut->rest.len;

    free(cut->copy);
    if (len == 0)
        return false;
    if (cut->seed) {
        uint32_t chance = (cut->seed + (uint32_t)len) * 2654435761U >> 16;

        len = size_min(len, 1 + chance % (2U << cut->seed % 9));
    }
    cut->copy = memcpy(xmalloc(len), cut->rest.ptr, len);
    cut->piece = span_at(cut->copy, len);
    cut->rest = span_skip(cut->rest, len);
    return true;
}

char *temporary_pattern(void)
{
    const char *directory = getenv("TMPDIR");

    return xformat("%s/keysluice-fuzz-XXXXXX", directory ? directory : "/tmp");
}

bool __wrap_file_read(const char *path, struct buffer *out, struct error *err);
bool __wrap_file_read(const char *path, struct buffer *out, struct error *err)
{
    errno = EFBIG;
    return buffer_add(out, every_file) || fail_errno(err, "cannot read %s", path);
}
