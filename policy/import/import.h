/* policy/import/import.h: another system's policy, written as ours.
 *
 * The result allows no more than the source, unless the request says so. What cannot be expressed
 * is left out of `allow`, or denied more widely, and each such place gets a note. No secret in the
 * source is ever repeated. This does no I/O. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    IMPORT_MAX_RULES = 10000, /* one for each host; they are compared in pairs */
    IMPORT_MAX_LISTED = 200000,
    IMPORT_MAX_ITEMS = 100, /* in one rule's methods, paths, ports, programs or addresses */
};

struct import_request {
    const char *file; /* for messages */
    struct span text;
    const char *format; /* NULL to detect it */
    bool any_program;   /* leave out `programs` */
    bool allow_wider;   /* keep the rules that would allow more than the source's */
};

/* `policy` gets YAML that loads once the credentials it names exist. `notes` gets the lines that
 * are also its opening comments, safe for a terminal. On failure neither is of use. */
bool policy_import(const struct import_request *request, struct buffer *policy,
                   struct buffer *notes, struct error *err);
