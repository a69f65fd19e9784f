/* proxy/leaves.h: the certificates shown to clients: asked of the keeper, parsed once, and kept,
 * up to `limits.leaves`, until they are due for renewal. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "keeper/messages.h"

#include <openssl/x509.h>

struct leaves {
    struct channel *keeper;
    const struct limits *limits;
    struct table by_host;
    struct table by_asker; /* the one leaf that each sandbox is having minted */
    struct link by_use;    /* those not being asked for, the least recently used first */
    uint32_t issuer;
};

/* Remove `link` to stop waiting. `chain` is borrowed, and NULL if the keeper could mint none. */
struct leaf_wait {
    const struct host *host;
    uint32_t sandbox;
    struct link link;
    void (*on_leaf)(struct leaf_wait *wait, STACK_OF(X509) * chain);
};

void leaves_init(struct leaves *leaves, struct channel *keeper, const struct limits *limits);
void leaves_free(struct leaves *leaves);

/* Forgets the leaves of any other issuer. */
void leaves_set_issuer(struct leaves *leaves, uint32_t issuer);

/* Calls `wait` back once: at once if the leaf is here. A sandbox has one minted at a time, so its
 * new names hold up only its own. */
void leaves_get(struct leaves *leaves, struct leaf_wait *wait);

/* False for a leaf that was not asked for. */
bool leaves_receive(struct leaves *leaves, const struct leaf_message *message);
