/* proxy/worker.h: the process that parses all network bytes, and what its parts share.
 *
 * It can open no file. All that it knows comes from the keeper, as keeper/messages.h describes. */
#pragma once

#include "proxy/ask.h"
#include "proxy/budget.h"
#include "proxy/leaves.h"
#include "proxy/origin/dial.h"
#include "proxy/recorder.h"
#include "proxy/sandbox.h"

struct worker {
    struct loop loop;
    struct channel *keeper;
    struct settings settings; /* replaced in place, so pointers into `limits` stay good */

    struct sandboxes sandboxes;
    struct link listeners;
    struct link strangers; /* clients that have not yet shown whose they are */
    size_t stranger_count;
    size_t client_count;
    size_t passage_count; /* those that have begun */
    size_t descriptor_limit;

    struct tls tls;
    struct leaves leaves;
    struct dialer dialer;
    struct recorder recorder;
    struct asks asks;
    struct budgets budgets;

    bool configured, draining;
    struct timer drain_deadline;
    int status;
};

/* How many clients, or passages, one sandbox may have while all together have `in_use`. Each kind
 * gets half of the descriptors, and a sandbox three for each that is still free. So one flood
 * leaves a quarter to the others, and a second flood a quarter of that. */
static inline size_t worker_share(const struct worker *worker, size_t in_use)
{
    size_t room = worker->descriptor_limit / 2;

    return 3 * (room - size_min(room, in_use));
}

/* Serves the keeper on `channel_fd` until told to stop. Returns the exit status. */
int worker_main(int channel_fd);
