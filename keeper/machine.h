/* keeper/machine.h: this machine's own addresses, which no policy can grant. They are watched,
 * since a laptop or a container host gains new ones while we run. */
#pragma once

#include "keeper/messages.h"

struct machine;

/* `on_change` is called from the event loop. */
struct machine *machine_watch(struct event_base *events, void (*on_change)(void *arg), void *arg,
                              struct error *err);
void machine_free(struct machine *machine); /* NULL is fine */

const struct addresses_message *machine_addresses(const struct machine *machine);
