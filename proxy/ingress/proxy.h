/* proxy/ingress/proxy.h: the proxy port: CONNECT, requests with whole URLs, and SOCKS5. */
#pragma once

#include "proxy/client.h"

void proxy_take(struct client *client);
