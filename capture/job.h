/* capture/job.h: makes `run` behave, towards its shell, as the command itself would.
 *
 * Signals are passed on once, `run` stops when the command stops, and the terminal goes to whoever
 * should have it. The other half is capture/init.c. */
#pragma once

#include "base/error.h"

#include <signal.h>

struct event_base;

enum {
    JOB_NO_STATUS = -1,
};

/* Starts the command of a ready init, and runs `base` until it ends. `*status` is its exit status,
 * or JOB_NO_STATUS if the init died without one or someone else broke the loop. The signals stay
 * blocked afterwards, so that a late one cannot cut the log short. */
bool job_run(int link, struct event_base *base, int *status, struct error *err);

/* Once the sandbox is gone: takes the terminal back if it was left to a group in there. */
void job_reclaim_terminal(void);

/* The signals that are passed on. */
void job_signals(sigset_t *signals);

/* What a shell makes of a wait status. */
int job_exit_status(int wait_status);
