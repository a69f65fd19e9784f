#include "keeper/process.h"

#include "base/arena.h"
#include "keeper/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The keeper's own environment may hold keys. */
static const char *const kept_variables[] = {
    "SSL_CERT_FILE", "SSL_CERT_DIR", "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS",
};

/* A service manager signals every process of a unit, and it is the keeper that drains. */
static const int blocked_signals[] = {SIGHUP, SIGINT, SIGTERM, SIGTTIN, SIGTTOU, SIGPIPE, SIGXFSZ};

/* These two return an errno value. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, int channel)
{
    int failure = posix_spawn_file_actions_adddup2(actions, channel, WORKER_CHANNEL_FD);

    if (!failure)
        failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(actions, WORKER_CHANNEL_FD + 1);
    return failure;
}

static int spawn(pid_t *pid, const char *command, int channel, char **environment)
{
    char *argv[] = {"keysluice", (char *)command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t blocked;

    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT_OF(blocked_signals); i++)
        sigaddset(&blocked, blocked_signals[i]);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);

    int failure = plan_descriptors(&actions, channel);

    if (!failure)
        failure = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

pid_t process_spawn(const char *command, int *channel, struct error *err)
{
    char *environment[COUNT_OF(kept_variables) + 1] = {0};
    struct arena arena = {0};
    int ends[2];
    pid_t pid = -1;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0) {
        error_set_errno(err, "cannot make a channel for the worker");
        return -1;
    }
    for (size_t i = 0, kept = 0; i < COUNT_OF(kept_variables); i++) {
        const char *value = getenv(kept_variables[i]);

        if (value)
            environment[kept++] = arena_format(&arena, "%s=%s", kept_variables[i], value);
    }

    int failure = spawn(&pid, command, ends[1], environment);

    arena_free(&arena);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        error_set(err, ERROR_FAILURE, "cannot start the worker from /proc/self/exe: %s",
                  strerror(failure));
        return -1;
    }
    *channel = ends[0];
    return pid;
}

bool process_reap(pid_t pid, int grace_ms, char how[PROCESS_END_TEXT_SIZE])
{
    struct pollfd ending = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
    int status = 0;

    if (ending.fd >= 0) {
        poll(&ending, 1, grace_ms);
        close(ending.fd);
    }
    kill(pid, SIGKILL);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (WIFSIGNALED(status))
        snprintf(how, PROCESS_END_TEXT_SIZE, "signal %d, %s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(how, PROCESS_END_TEXT_SIZE, "exit status %d", WEXITSTATUS(status));
    return status == 0;
}
