#include "proxy/leaves.h"

#include "base/clock.h"
#include "proxy/net/tls.h"

#include <stdlib.h>

struct leaf {
    struct link by_use; /* in no list while it is being asked for */
    struct link waiting;
    STACK_OF(X509) * chain;
    int64_t received_ms, renew_ms;
    char host[];
};

static void free_leaf(struct leaf *leaf)
{
    sk_X509_pop_free(leaf->chain, X509_free);
    link_remove(&leaf->by_use);
    free(leaf);
}

static void forget(struct leaves *leaves, struct leaf *leaf)
{
    table_remove(&leaves->by_host, span_of(leaf->host));
    free_leaf(leaf);
}

static void keep_at_most(struct leaves *leaves, size_t count)
{
    while (leaves->by_host.count > count && !list_is_empty(&leaves->by_use))
        forget(leaves, CONTAINER_OF(list_shift(&leaves->by_use), struct leaf, by_use));
}

void leaves_init(struct leaves *leaves, struct channel *keeper, const struct limits *limits)
{
    *leaves = (struct leaves){.keeper = keeper, .limits = limits};
    list_init(&leaves->by_use);
}

void leaves_free(struct leaves *leaves)
{
    struct leaf *leaf;

    for (size_t at = 0; (leaf = table_next(&leaves->by_host, &at));)
        free_leaf(leaf);
    table_free(&leaves->by_host);
}

void leaves_set_issuer(struct leaves *leaves, uint32_t issuer)
{
    if (issuer != leaves->issuer)
        keep_at_most(leaves, 0);
    leaves->issuer = issuer;
}

/* After the clock has jumped far back, a leaf would not be valid yet. */
static bool is_fresh(const struct leaf *leaf)
{
    int64_t now = clock_wall_ms();

    return now >= leaf->received_ms && now < leaf->renew_ms;
}

void leaves_get(struct leaves *leaves, const struct host *host, struct leaf_wait *wait)
{
    struct leaf *leaf = table_get(&leaves->by_host, host_span(host));

    if (leaf && leaf->chain && is_fresh(leaf)) {
        list_append(&leaves->by_use, &leaf->by_use);
        wait->on_leaf(wait, leaf->chain);
        return;
    }
    if (leaf && leaf->chain) {
        forget(leaves, leaf);
        leaf = NULL;
    }
    if (!leaf) {
        leaf = xcalloc(1, sizeof *leaf + host->len + 1);
        memcpy(leaf->host, host->text, host->len);
        list_init(&leaf->waiting);
        table_put(&leaves->by_host, span_of(leaf->host), leaf);
        send_leaf_request(leaves->keeper, host);
    }
    list_append(&leaf->waiting, &wait->link);
}

bool leaves_receive(struct leaves *leaves, const struct leaf_message *message)
{
    struct leaf *leaf = table_get(&leaves->by_host, host_span(&message->host));

    if (!leaf || leaf->chain)
        return false;
    leaf->chain = tls_parse_chain(message->chain);
    leaf->received_ms = clock_wall_ms();
    leaf->renew_ms = message->renew_ms;
    for (struct link *link; (link = list_shift(&leaf->waiting));) {
        struct leaf_wait *wait = CONTAINER_OF(link, struct leaf_wait, link);

        wait->on_leaf(wait, leaf->chain);
    }
    if (leaf->chain)
        list_append(&leaves->by_use, &leaf->by_use);
    else
        forget(leaves, leaf);
    keep_at_most(leaves, leaves->limits->leaves);
    return true;
}
