/* audit/lines.h: the lines of a log file that may still be growing, in constant memory. */
#pragma once

#include "base/buffer.h"

/* Start with `{.fd = fd}`, and optionally `offset` and `stop`. */
struct lines {
    int fd;
    uint64_t offset; /* where the next line starts */
    uint64_t stop;   /* if not zero, the file is taken to end here */
    uint64_t number; /* of the line last given, from 1 */
    bool torn;       /* the file ended in the middle of a line, which was not given */
    int error;       /* errno, if reading stopped early */
    struct buffer ahead;
    size_t given;
};

/* The next line, without its line feed, valid until the next call. One that is far longer than any
 * record comes in pieces. */
bool lines_next(struct lines *lines, struct span *line);

/* Frees the memory, and leaves the descriptor open. */
void lines_free(struct lines *lines);
