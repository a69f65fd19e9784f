/* proxy/exchange.h: the life of one request and its response, in any HTTP version. */
#pragma once

#include "proxy/client.h"

/* Joins `stream`, from `client`'s codec, to a new exchange, which frees itself when it is over.
 * With a `fault`, the request is only refused, and recorded. */
void exchange_open(struct client *client, struct stream *stream, const struct fault *fault);
