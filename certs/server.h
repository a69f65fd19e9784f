/* certs/server.h: the operator's own certificate for a listener, such as the gateway's. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/secret.h"

/* The zero value is none. */
struct server_certificate {
    struct buffer chain; /* DER, back to back, the server's own first */
    struct secret *key;  /* DER */
};

/* Both are PEM or DER, and the key is not encrypted. Free the result even if this fails. */
bool server_certificate_import(struct span certificates, const struct secret *key,
                               struct server_certificate *out, struct error *err);
void server_certificate_free(struct server_certificate *certificate);
