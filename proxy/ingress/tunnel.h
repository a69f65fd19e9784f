/* proxy/ingress/tunnel.h: where every ingress ends: a byte stream from a known sandbox to a port.
 *
 * It sees what the stream speaks, and gives it to a relay, or to a codec, after TLS if need be. */
#pragma once

#include "proxy/relay.h"

/* Takes the connection of an identified client. Without a `greeting` there is no way to refuse a
 * connection in words, so one to an unlisted host is let in, and its requests are refused. */
void tunnel_open(struct client *client, const struct greeting *greeting);
