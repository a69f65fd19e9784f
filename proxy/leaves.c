#include "proxy/leaves.h"

#include "base/clock.h"
#include "proxy/net/tls.h"

#include <stdlib.h>

struct leaf {
    struct link by_use; /* in no list while it is being asked for */
    struct link waiting;
    uint32_t asker;
    struct link behind; /* that sandbox's waits for other leaves */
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
    table_free(&leaves->by_asker);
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

static struct span asker_key(const uint32_t *sandbox)
{
    return span_at(sandbox, sizeof *sandbox);
}

static void ask(struct leaves *leaves, struct leaf_wait *wait)
{
    struct leaf *leaf = table_get(&leaves->by_asker, asker_key(&wait->sandbox));

    if (leaf) {
        list_append(&leaf->behind, &wait->link);
        return;
    }
    leaf = xcalloc(1, sizeof *leaf + wait->host->len + 1);
    memcpy(leaf->host, wait->host->text, wait->host->len);
    leaf->asker = wait->sandbox;
    list_init(&leaf->waiting);
    list_init(&leaf->behind);
    list_append(&leaf->waiting, &wait->link);
    table_put(&leaves->by_host, span_of(leaf->host), leaf);
    table_put(&leaves->by_asker, asker_key(&leaf->asker), leaf);
    send_leaf_request(leaves->keeper, wait->host);
}

void leaves_get(struct leaves *leaves, struct leaf_wait *wait)
{
    struct leaf *leaf = table_get(&leaves->by_host, host_span(wait->host));

    if (leaf && leaf->chain && is_fresh(leaf)) {
        list_append(&leaves->by_use, &leaf->by_use);
        wait->on_leaf(wait, leaf->chain);
        return;
    }
    if (leaf && leaf->chain) {
        forget(leaves, leaf);
        leaf = NULL;
    }
    if (leaf)
        list_append(&leaf->waiting, &wait->link);
    else
        ask(leaves, wait);
}

/* Up to the first wait that needs a leaf minted, behind which the rest then wait. */
static void go_on(struct leaves *leaves, uint32_t asker, struct link *behind)
{
    struct leaf *next = NULL;

    for (struct link *link; !next && (link = list_shift(behind));) {
        leaves_get(leaves, CONTAINER_OF(link, struct leaf_wait, link));
        next = table_get(&leaves->by_asker, asker_key(&asker));
    }
    if (next)
        list_move(&next->behind, behind);
}

bool leaves_receive(struct leaves *leaves, const struct leaf_message *message)
{
    struct leaf *leaf = table_get(&leaves->by_host, host_span(&message->host));

    if (!leaf || leaf->chain)
        return false;

    uint32_t asker = leaf->asker;
    struct link behind;

    leaf->chain = tls_parse_chain(message->chain);
    leaf->received_ms = clock_wall_ms();
    leaf->renew_ms = message->renew_ms;
    for (struct link *link; (link = list_shift(&leaf->waiting));) {
        struct leaf_wait *wait = CONTAINER_OF(link, struct leaf_wait, link);

        wait->on_leaf(wait, leaf->chain);
    }
    list_move(&behind, &leaf->behind);
    table_remove(&leaves->by_asker, asker_key(&asker));
    if (leaf->chain)
        list_append(&leaves->by_use, &leaf->by_use);
    else
        forget(leaves, leaf);
    go_on(leaves, asker, &behind);
    keep_at_most(leaves, leaves->limits->leaves);
    return true;
}
