/* capture/netlink.h: the netlink requests that shape a sandbox's network.
 *
 * All act on the caller's network namespace, block briefly, and return false with errno set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Sends `length` bytes of requests on `bus` and waits for `acks` acknowledgements. */
bool netlink_talk(int bus, const void *requests, size_t length, unsigned acks);

bool netlink_raise_loopback(void);

/* Gives the loopback interface one more address of `family`. */
bool netlink_add_address(int family, const char *address);

/* Makes every address of `family` local, with loopback as the source address. */
bool netlink_route_everything_locally(int family);
