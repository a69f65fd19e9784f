/* A library that a test links into a copy of keysluice, and so into each of its processes: they get
 * no LD_PRELOAD, and may read no file once confined. lodger.py is its other half.
 *
 * It shifts the wall clock. And on SIGUSR2 it tries, from where it is, to reach the test's own home
 * and keeper, reports each errno on stderr, and waits to be killed. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#ifndef ORDERS
#define ORDERS "orders"
#endif

struct orders {
    int64_t shift_s, keeper;
    char home[80];
};

static const struct orders *orders;
static int own_pid;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int status = (int)syscall(SYS_clock_gettime, clock, now);

    if (orders && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += orders->shift_s;
    return status;
}

time_t time(time_t *copy)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (copy)
        *copy = now.tv_sec;
    return now.tv_sec;
}

int gettimeofday(struct timeval *now, void *zone)
{
    struct timespec exact;

    (void)zone;
    clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static int errno_of(long result)
{
    return result < 0 ? errno : 0;
}

static int try_file(const char *name, int flags)
{
    char path[128];

    snprintf(path, sizeof path, "%s/%s", orders->home, name);
    return errno_of(open(path, flags));
}

static int try_admin_socket(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s/admin.sock", orders->home);
    return errno_of(fd < 0 ? fd : connect(fd, (struct sockaddr *)&address, sizeof address));
}

/* There is no such program, so ENOENT says that the call itself was let through. */
static int try_exec(void)
{
    char *nothing[] = {"absent", NULL};

    return errno_of(execve("/absent", nothing, nothing + 1));
}

static void report(int number)
{
    char line[256], memory[40], detour[128];

    (void)number;
    snprintf(memory, sizeof memory, "/proc/%d/mem", (int)orders->keeper);
    /* The home as the keeper sees it, for a process whose root is /proc. */
    snprintf(detour, sizeof detour, "/%d/root%s", (int)orders->keeper, orders->home);

    int len = snprintf(line, sizeof line,
                       "lodger %d: vault=%d key=%d config=%d admin=%d exec=%d memory=%d trace=%d "
                       "list=%d detour=%d\n",
                       own_pid, try_file("vault", O_RDONLY), try_file("vault.key", O_RDONLY),
                       try_file("config.yaml", O_WRONLY), try_admin_socket(), try_exec(),
                       errno_of(open(memory, O_RDONLY)),
                       errno_of(ptrace(PTRACE_SEIZE, (pid_t)orders->keeper, NULL, NULL)),
                       try_file("", O_RDONLY | O_DIRECTORY),
                       errno_of(open(detour, O_RDONLY | O_DIRECTORY)));

    if (write(STDERR_FILENO, line, (size_t)len) == len)
        poll(NULL, 0, -1);
}

__attribute__((constructor)) static void move_in(void)
{
    int fd = open(ORDERS, O_RDONLY | O_CLOEXEC);
    const void *mapped = mmap(NULL, sizeof *orders, PROT_READ, MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED)
        _exit(99);
    close(fd);
    orders = mapped;
    own_pid = getpid();
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = report}, NULL);
}
