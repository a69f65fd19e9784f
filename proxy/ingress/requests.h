/* proxy/ingress/requests.h: the last step of every ingress that carries HTTP. */
#pragma once

#include "proxy/client.h"

/* Gives the client's connection to a codec, which calls `on_request` as `struct service` says. */
void requests_serve(struct client *client, bool h2,
                    void (*on_request)(struct service *, struct stream *, const struct head *));

/* Inside `on_request`, once the sandbox is known. Counts the stream if it is HTTP/2's, and returns
 * the fault to refuse it with, or NULL. */
const struct fault *requests_admit(const struct client *client, struct stream *stream);
