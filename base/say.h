/* base/say.h: messages for people, on stderr.
 *
 * Control characters other than line ends are escaped. Text from a sandbox should still go through
 * `text_escape` first, so that it cannot add lines of its own. */
#pragma once

#include "base/error.h"

/* "keysluice: MESSAGE" and "keysluice: warning: MESSAGE", in one write with a line end. */
PRINTF_LIKE(1, 2) void say(const char *format, ...);
PRINTF_LIKE(1, 2) void say_warning(const char *format, ...);

void say_error(const struct error *err);

/* Whether `fd` is a terminal and NO_COLOR is not set. */
bool say_in_colour(int fd);
