/* capture/splice.h: joins two TCP sockets, without their bytes entering this process.
 *
 * A half-close is passed on as a half-close, and a reset as a reset. */
#pragma once

#include <stdbool.h>

struct event_base;

/* Takes over both non-blocking sockets. If it cannot join them, or `server` is -1, it resets the
 * client and is false. Otherwise `on_end` is called later, as both are closed. */
bool splice_sockets(struct event_base *base, int client, int server, void (*on_end)(void *),
                    void *context);
