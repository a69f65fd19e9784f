#include "proxy/ingress/dns.h"

#include "proxy/filters/leak.h"
#include "proxy/ingress/dns_message.h"
#include "proxy/worker.h"

enum {
    LARGEST_QUERY = 1500, /* of a longer datagram, only the start is read */
    MAX_UNSENT = 64 << 10,
};

static void record(struct worker *worker, const struct sandbox *sandbox, const struct ip *source,
                   const struct dns_query *query, const struct ip *address)
{
    char type[DNS_TYPE_TEXT_SIZE];
    bool valid = query->code == DNS_OK;
    enum reason reason = !valid ? REASON_BAD_REQUEST
                         : leak_in_host(sandbox->grant.matcher, &query->name)
                             ? REASON_SECRET_IN_REQUEST
                             : REASON_OK;
    struct arena arena = {0};
    struct entry_begin begin = {
        .kind = ENTRY_DNS,
        .sandbox = span_of(sandbox->name),
        .client_ip = *source,
        .host = valid ? host_span(&query->name) : SPAN(""),
        .method = span_of(dns_type_text(query->type, type)),
    };
    struct entry_end end = {
        .reason = span_of(reason_name(reason)),
        .denied = reason != REASON_OK,
        .status = (uint16_t)query->code,
        .origin_ip = address ? *address : (struct ip){0},
    };

    leak_scrub(&worker->sandboxes, sandbox, &begin, &arena);
    recorder_whole(&worker->recorder, &begin, &end);
    arena_free(&arena);
}

/* RFC 6761 section 6.3. */
static bool is_localhost(const struct host *name)
{
    return span_eq(host_span(name), SPAN("localhost")) ||
           span_ends(host_span(name), SPAN(".localhost"));
}

/* Any type but A gets "no such record", never "no such name", which would make musl give up. */
static void answer(struct worker *worker, struct sandbox *sandbox, const struct ip *source,
                   struct span message, struct buffer *out)
{
    const struct settings *settings = &worker->settings;
    struct ip address = {4, {127, 0, 0, 1}};
    struct dns_query query;

    if (!dns_read_query(message, &query))
        return;

    bool valid = query.code == DNS_OK;
    bool is_new = valid && !is_localhost(&query.name) &&
                  names_assign(&sandbox->names, &query.name,
                               policy_knows_host(sandbox->grant.policy, &query.name),
                               &settings->synthetic_range, settings->limits.names, &address);
    const struct ip *given = valid && query.type == DNS_TYPE_A ? &address : NULL;

    if (is_new || !valid)
        record(worker, sandbox, source, &query, given);
    dns_write_answer(&query, given, out);
}

/* ---- UDP ---- */

/* A socket bound to every address must answer from the one that was asked. Handing the kernel's
 * note of that address back to it does so. */
void dns_prepare_datagrams(int fd)
{
    const int on = 1;

    if (setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) != 0)
        setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on);
}

bool dns_answer_datagram(struct worker *worker, struct sandbox *owner, int fd)
{
    char bytes[LARGEST_QUERY];
    struct sockaddr_storage from = {0};
    _Alignas(struct cmsghdr) char asked[CMSG_SPACE(sizeof(struct in6_pktinfo))] = {0};
    struct iovec content = {bytes, sizeof bytes};
    struct msghdr datagram = {.msg_name = &from,
                              .msg_namelen = sizeof from,
                              .msg_iov = &content,
                              .msg_iovlen = 1,
                              .msg_control = asked,
                              .msg_controllen = sizeof asked};
    ssize_t n = recvmsg(fd, &datagram, 0);
    struct endpoint source;
    struct buffer out = {0};

    if (n < 0)
        return false;
    endpoint_from_sockaddr(&from, &source);

    struct sandbox *sandbox = owner ? owner : sandbox_by_source(&worker->sandboxes, &source.ip);

    if (sandbox)
        answer(worker, sandbox, &source.ip, span_at(bytes, (size_t)n), &out);
    content = (struct iovec){out.data, buffer_len(&out)};
    if (content.iov_len)
        sendmsg(fd, &datagram, 0);
    buffer_free(&out);
    return true;
}

/* ---- TCP (RFC 7766) ---- */

static size_t on_data(void *owner, struct span bytes)
{
    struct client *client = owner;
    struct wire_reader in = {.rest = bytes};
    struct buffer out = {0};
    size_t taken = 0;

    for (;; taken = bytes.len - in.rest.len) {
        struct span message = wire_get_raw(&in, wire_get_big(&in, 2));

        if (in.failed)
            break;
        answer(client->worker, client->sandbox, &client->source, message, &out);
        if (buffer_len(&out))
            wire_put_big(conn_output(client->conn), (uint32_t)buffer_len(&out), 2);
        conn_write(client->conn, buffer_span(&out));
        buffer_clear(&out);
    }
    buffer_free(&out);
    if (conn_unsent(client->conn) > MAX_UNSENT)
        conn_pause(client->conn);
    return taken;
}

static void on_drained(void *owner)
{
    struct client *client = owner;

    conn_set_timeout(client->conn, client->service.limits->head_timeout);
    conn_resume(client->conn);
}

void dns_take(struct client *client)
{
    static const struct conn_handler handler = {
        .on_data = on_data, .on_drained = on_drained, .on_failure = client_on_failure};

    client_expect(client, &handler);
}
