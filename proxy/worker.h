/* proxy/worker.h: the process that parses all network bytes, and what its parts share.
 *
 * It can open no file. All that it knows comes from the keeper, as keeper/messages.h describes. */
#pragma once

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

    struct tls tls;
    struct leaves leaves;
    struct dialer dialer;
    struct recorder recorder;

    bool configured, draining;
    struct timer drain_deadline;
    int status;
};

/* Serves the keeper on `channel_fd` until told to stop. Returns the exit status. */
int worker_main(int channel_fd);
