#include "keeper/machine.h"

#include "keeper/timer.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    RETRY_MS = 1000,
    MAX_NOTICES_A_TURN = 1024,
};

struct machine {
    int fd;
    struct event *notice, *retry;
    struct addresses_message addresses;
    void (*on_change)(void *arg);
    void *arg;
};

static bool list_addresses(struct addresses_message *addresses)
{
    struct ifaddrs *first;
    struct endpoint endpoint;
    size_t most = 1;

    if (getifaddrs(&first) != 0)
        return false;
    for (const struct ifaddrs *at = first; at; at = at->ifa_next)
        most++;
    addresses->items = xreallocarray(addresses->items, most, sizeof *addresses->items);
    addresses->count = 0;
    for (const struct ifaddrs *at = first; at; at = at->ifa_next)
        if (at->ifa_addr && endpoint_from_sockaddr(at->ifa_addr, &endpoint))
            addresses->items[addresses->count++] = endpoint.ip;
    freeifaddrs(first);
    return true;
}

/* A notice only says that it is time to list again, so a lost one does no harm. */
static void on_notice(evutil_socket_t fd, short what, void *arg)
{
    struct machine *machine = arg;
    char byte;

    (void)fd, (void)what;
    for (int i = 0; i < MAX_NOTICES_A_TURN; i++)
        if (recv(machine->fd, &byte, sizeof byte, 0) < 0 && errno != ENOBUFS)
            break;
    if (list_addresses(&machine->addresses))
        machine->on_change(machine->arg);
    else
        timer_arm(machine->retry, RETRY_MS);
}

struct machine *machine_watch(struct event_base *events, void (*on_change)(void *arg), void *arg,
                              struct error *err)
{
    struct machine *machine = xcalloc(1, sizeof *machine);
    struct sockaddr_nl groups = {
        .nl_family = AF_NETLINK,
        .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
    };

    machine->on_change = on_change;
    machine->arg = arg;
    machine->fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    if (machine->fd < 0 || bind(machine->fd, (struct sockaddr *)&groups, sizeof groups) != 0 ||
        !list_addresses(&machine->addresses)) {
        error_set_errno(err, "cannot list this machine's addresses over netlink");
        machine_free(machine);
        return NULL;
    }
    machine->retry = must(evtimer_new(events, on_notice, machine));
    machine->notice =
        must(event_new(events, machine->fd, EV_READ | EV_PERSIST, on_notice, machine));
    event_add(machine->notice, NULL);
    return machine;
}

void machine_free(struct machine *machine)
{
    if (!machine)
        return;
    if (machine->notice) {
        event_free(machine->notice);
        event_free(machine->retry);
    }
    if (machine->fd >= 0)
        close(machine->fd);
    free(machine->addresses.items);
    free(machine);
}

const struct addresses_message *machine_addresses(const struct machine *machine)
{
    return &machine->addresses;
}
