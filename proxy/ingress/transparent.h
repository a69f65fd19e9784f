/* proxy/ingress/transparent.h: connections that were meant for somewhere else. */
#pragma once

#include "proxy/client.h"

/* Takes an identified client of the listener on `listener_port`. */
void transparent_take(struct client *client, uint16_t listener_port);
