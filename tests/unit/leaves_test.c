/* A worker's leaves are kept until they are due, and then asked for again. */
#include "base/clock.h"
#include "certs/leaf.h"
#include "proxy/leaves.h"

#include <event2/event.h>
#include <openssl/x509v3.h>
#include <setjmp.h>
#include <sodium.h>
#include <sys/socket.h>

#include <cmocka.h>

static const int64_t day_ms = 86400000;

/* Both ends of the channel. The keeper's end mints as if it were `age_ms` ago. */
struct pair {
    struct event_base *events;
    struct channel *keeper, *worker;
    struct ca *ca;
    struct leaf_key *key;
    int64_t age_ms;
    unsigned minted;

    struct leaves leaves;
    struct leaf_wait wait;
    bool answered, valid;
};

static bool on_request(void *argument, struct message *message, struct error *err)
{
    struct pair *pair = argument;
    struct leaf_message leaf = {0};
    struct buffer chain = {0};

    assert_true(decode_leaf_request(message, &leaf.host));
    assert_true(leaf_mint(pair->ca, pair->key, &leaf.host, clock_wall_ms() - pair->age_ms, &chain,
                          &leaf.renew_ms, err));
    pair->minted++;
    leaf.chain = buffer_span(&chain);
    send_leaf(pair->keeper, &leaf);
    buffer_free(&chain);
    return true;
}

static bool on_reply(void *argument, struct message *message, struct error *err)
{
    struct pair *pair = argument;
    struct leaf_message leaf;

    (void)err;
    assert_true(decode_leaf(message, &leaf) && leaves_receive(&pair->leaves, &leaf));
    return true;
}

static void on_leaf(struct leaf_wait *wait, STACK_OF(X509) * chain)
{
    struct pair *pair = CONTAINER_OF(wait, struct pair, wait);

    pair->answered = true;
    pair->valid = X509_cmp_current_time(X509_get0_notAfter(sk_X509_value(chain, 0))) > 0;
}

static void connect_ends(struct pair *pair)
{
    struct channel_options options = {.max_body = 1 << 16, .max_queue = 1 << 16, .arg = pair};
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    pair->events = event_base_new();
    options.on_message = on_request;
    pair->keeper = channel_new(pair->events, ends[0], &options);
    options.on_message = on_reply;
    pair->worker = channel_new(pair->events, ends[1], &options);
}

/* Returns how many leaves have been minted in all. */
static unsigned handshake(struct pair *pair)
{
    struct host host;

    assert_true(host_parse(SPAN("a.test"), &host));
    pair->answered = false;
    pair->wait.host = &host;
    leaves_get(&pair->leaves, &pair->wait);
    while (!pair->answered)
        assert_int_equal(event_base_loop(pair->events, EVLOOP_ONCE), 0);
    assert_true(pair->valid);
    return pair->minted;
}

static void open_pair(struct pair *pair, const struct limits *limits)
{
    struct error err = {0};

    *pair = (struct pair){.ca = ca_create(NULL, 0, clock_wall_ms() - 30 * day_ms, &err),
                          .key = leaf_key_create(&err),
                          .wait.on_leaf = on_leaf};
    connect_ends(pair);
    leaves_init(&pair->leaves, pair->worker, limits);
}

static void close_pair(struct pair *pair)
{
    leaves_free(&pair->leaves);
    channel_free(pair->worker);
    channel_free(pair->keeper);
    event_base_free(pair->events);
    leaf_key_free(pair->key);
    ca_free(pair->ca);
}

static void a_leaf_is_minted_again_before_it_expires(void **state)
{
    struct limits limits = {.leaves = 4};
    struct pair pair;

    (void)state;
    open_pair(&pair, &limits);

    pair.age_ms = 8 * day_ms;
    assert_int_equal(handshake(&pair), 1);
    pair.age_ms = 6 * day_ms;
    assert_int_equal(handshake(&pair), 2);
    assert_int_equal(handshake(&pair), 2);
    close_pair(&pair);
}

static void note_answer(struct leaf_wait *wait, STACK_OF(X509) * chain)
{
    assert_int_equal(X509_check_host(sk_X509_value(chain, 0), wait->host->text, 0, 0, NULL), 1);
    wait->on_leaf = NULL;
}

static void new_names_hold_up_only_their_own_sandbox(void **state)
{
    static const char *const names[] = {"b.test", "c.test", "d.test", "a.test", "c.test"};
    struct limits limits = {.leaves = 8};
    struct host hosts[COUNT_OF(names)];
    struct leaf_wait waits[COUNT_OF(names)];
    struct pair pair;

    (void)state;
    open_pair(&pair, &limits);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_true(host_parse(span_of(names[i]), &hosts[i]));
        waits[i] = (struct leaf_wait){.host = &hosts[i], .sandbox = 7, .on_leaf = note_answer};
        leaves_get(&pair.leaves, &waits[i]);
    }
    link_remove(&waits[2].link);

    assert_in_range(handshake(&pair), 2, 3);
    assert_non_null(waits[4].on_leaf);
    while (waits[4].on_leaf)
        assert_int_equal(event_base_loop(pair.events, EVLOOP_ONCE), 0);
    assert_true(!waits[0].on_leaf && !waits[1].on_leaf && waits[2].on_leaf && !waits[3].on_leaf);
    assert_int_equal(pair.minted, 3);
    close_pair(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leaf_is_minted_again_before_it_expires),
        cmocka_unit_test(new_names_hold_up_only_their_own_sandbox),
    };

    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
