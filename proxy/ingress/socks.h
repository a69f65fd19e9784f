/* proxy/ingress/socks.h: SOCKS5 (RFC 1928), with the token as the password (RFC 1929). */
#pragma once

#include "proxy/client.h"

enum {
    SOCKS_VERSION = 5,
};

void socks_take(struct client *client);
