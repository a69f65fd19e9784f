#include "proxy/origin/pool.h"

#include <stdlib.h>

enum {
    MAX_BARE_ROUTES = 32,
    KEY_SIZE = 3 + HOST_MAX,
};

struct route {
    struct pool *pool;
    struct link roomy, full; /* its berths; the last used is last */
    struct link in_bare;
    SSL_SESSION *session;
    bool chose_h1;
    size_t key_len;
    char key[];
};

static struct span key_of(const struct dial_order *order, char key[KEY_SIZE])
{
    key[0] = (char)(order->purpose == DIAL_HTTP);
    memcpy(key + 1, &order->port, sizeof order->port);
    memcpy(key + 3, order->host->text, order->host->len);
    return span_at(key, 3U + order->host->len);
}

void pool_init(struct pool *pool)
{
    *pool = (struct pool){0};
    list_init(&pool->idle);
    list_init(&pool->bare);
}

static void free_route(struct route *route)
{
    SSL_SESSION_free(route->session);
    free(route);
}

static void keep_as_bare(struct route *route)
{
    struct pool *pool = route->pool;

    list_append(&pool->bare, &route->in_bare);
    if (++pool->bare_count <= MAX_BARE_ROUTES)
        return;

    struct route *oldest = CONTAINER_OF(list_shift(&pool->bare), struct route, in_bare);

    pool->bare_count--;
    table_remove(&pool->routes, span_at(oldest->key, oldest->key_len));
    free_route(oldest);
}

static void unlist(struct berth *berth)
{
    berth->route->pool->idle_count -= link_is_listed(&berth->in_idle);
    link_remove(&berth->in_idle);
    link_remove(&berth->in_route);
}

static void leave(struct berth *berth)
{
    struct route *route = berth->route;

    unlist(berth);
    berth->route = NULL;
    if (list_is_empty(&route->roomy) && list_is_empty(&route->full))
        keep_as_bare(route);
}

/* A TLS 1.3 ticket comes after the handshake, so the session is looked at between requests. */
static void remember_session(struct berth *berth)
{
    SSL_SESSION *session = berth->conn->tls.ssl ? SSL_get_session(berth->conn->tls.ssl) : NULL;

    if (!session || session == berth->remembered || !SSL_SESSION_is_resumable(session))
        return;
    SSL_SESSION_up_ref(session);
    SSL_SESSION_free(berth->route->session);
    berth->remembered = berth->route->session = session;
}

static void on_state(struct carrier_watch *watch, enum carrier_state state)
{
    struct berth *berth = CONTAINER_OF(watch, struct berth, watch);
    struct route *route = berth->route;

    if (route)
        remember_session(berth);
    if (route && state == CARRIER_GONE)
        leave(berth);
    if (state == CARRIER_GONE)
        free(berth);
    if (!route || state == CARRIER_GONE)
        return;

    struct pool *pool = route->pool;

    unlist(berth);
    list_append(state == CARRIER_FULL ? &route->full : &route->roomy, &berth->in_route);
    if (state != CARRIER_IDLE)
        return;
    list_append(&pool->idle, &berth->in_idle);
    if (++pool->idle_count > berth->carrier->limits->pool_size) {
        struct berth *oldest = CONTAINER_OF(pool->idle.next, struct berth, in_idle);

        leave(oldest);
        oldest->carrier->ops->retire(oldest->carrier);
    }
}

static void retire_all(struct link *berths)
{
    for (struct link *link; (link = list_shift(berths));) {
        struct berth *berth = CONTAINER_OF(link, struct berth, in_route);

        link_remove(&berth->in_idle);
        berth->route = NULL;
        berth->carrier->ops->retire(berth->carrier);
    }
}

void pool_clear(struct pool *pool)
{
    struct route *route;

    for (size_t at = 0; (route = table_next(&pool->routes, &at));) {
        retire_all(&route->roomy);
        retire_all(&route->full);
        free_route(route);
    }
    table_free(&pool->routes);
    pool_init(pool);
}

struct berth *pool_find(struct pool *pool, struct dial_order *order)
{
    char key[KEY_SIZE];
    struct route *route = table_get(&pool->routes, key_of(order, key));

    order->session = route ? route->session : NULL;
    if (!route)
        return NULL;
    for (struct link *at = route->roomy.previous; at != &route->roomy; at = at->previous) {
        struct berth *berth = CONTAINER_OF(at, struct berth, in_route);

        if (!(berth->h2 && order->purpose == DIAL_HTTPS_1) &&
            order->admits(order->argument, &berth->destination))
            return berth;
    }
    return NULL;
}

bool pool_expects_h1(const struct pool *pool, const struct dial_order *order)
{
    char key[KEY_SIZE];
    const struct route *route = table_get(&pool->routes, key_of(order, key));

    return order->purpose != DIAL_HTTPS || (route && route->chose_h1);
}

static struct route *route_for(struct pool *pool, const struct dial_order *order)
{
    char bytes[KEY_SIZE];
    struct span key = key_of(order, bytes);
    struct route *route = table_get(&pool->routes, key);

    if (route) {
        pool->bare_count -= link_is_listed(&route->in_bare);
        link_remove(&route->in_bare);
        return route;
    }
    route = xcalloc(1, sizeof *route + key.len);
    route->pool = pool;
    list_init(&route->roomy);
    list_init(&route->full);
    route->key_len = key.len;
    memcpy(route->key, key.ptr, key.len);
    table_put(&pool->routes, span_at(route->key, key.len), route);
    return route;
}

struct berth *pool_add(struct pool *pool, const struct dial_order *order,
                       const struct dialled *dialled, const struct settings *settings)
{
    struct berth *berth = xcalloc(1, sizeof *berth);
    const struct secret *authorization = settings->upstream.proxy.authorization;
    struct span login = authorization ? secret_reveal(authorization) : SPAN("");

    berth->destination = dialled->destination;
    berth->watch.on_state = on_state;
    berth->conn = dialled->conn;
    berth->h2 = tls_chose_h2(dialled->conn);
    berth->route = route_for(pool, order);
    if (order->purpose == DIAL_HTTPS)
        berth->route->chose_h1 = !berth->h2;
    list_append(&berth->route->roomy, &berth->in_route);
    berth->carrier = berth->h2 ? h2_carry(dialled->conn, &settings->limits, &berth->watch)
                               : h1_carry(dialled->conn, &settings->limits, &berth->watch,
                                          dialled->is_forward_proxy ? &login : NULL);
    return berth;
}
