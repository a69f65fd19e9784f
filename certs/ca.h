/* certs/ca.h: the authority that signs the certificates a sandbox is shown. Times are wall time. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/secret.h"

#include <openssl/types.h>

enum {
    CA_MAX_DOMAINS = 256,
};

struct ca;

/* A new P-256 authority for ten years. With `domains`, clients accept it for those names and the
 * ones under them only. */
struct ca *ca_create(const char *const *domains, size_t count, int64_t now_ms, struct error *err);

/* An operator's own: PEM or DER. `certificates` may also hold those of its issuers. A key that is
 * encrypted needs `passphrase`, which is otherwise NULL. */
struct ca *ca_import(struct span certificates, const struct secret *key,
                     const struct secret *passphrase, int64_t now_ms, struct error *err);
bool ca_key_is_encrypted(const struct secret *key);

/* The stored form: DER certificates back to back, the CA's own first; and its key, for the caller
 * to free. */
struct span ca_chain(const struct ca *ca);
struct secret *ca_export_key(const struct ca *ca);
struct ca *ca_load(struct span chain, const struct secret *key, struct error *err);

void ca_free(struct ca *ca); /* NULL is fine */

/* Borrowed. */
X509 *ca_certificate(const struct ca *ca);
EVP_PKEY *ca_key(const struct ca *ca);

/* The chain less its root, which is what follows a leaf in a handshake. */
struct span ca_intermediates(const struct ca *ca);

int64_t ca_expires_ms(const struct ca *ca);

enum ca_health {
    CA_EXPIRED,  /* or not valid yet: nothing can be minted */
    CA_EXPIRING, /* within 30 days */
    CA_GOOD,
};

/* Unless it is good, `advice` says when it ends and what to run. Check at start, and daily. */
enum ca_health ca_health(const struct ca *ca, int64_t now_ms, struct error *advice);
