#include "proxy/confine.h"

#include "base/say.h"
#include "proxy/confine_layers.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The usual soft limit of 1024 is far below `limits.connections`, and this is the last chance. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* The bounding set stays: it only matters to exec, which no_new_privs and seccomp both cover. */
static bool drop_privileges(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    const struct rlimit no_core = {0, 0};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || syscall(SYS_capset, &header, none) != 0 ||
        setrlimit(RLIMIT_CORE, &no_core) != 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0)
        return fail_errno(err, "the worker cannot give up its privileges");
    return true;
}

static bool apply(bool (*layer)(struct error *), bool best_effort, struct error *err)
{
    struct error cause = {0};

    if (layer(&cause))
        return true;
    if (!best_effort)
        return fail(err, "%s; to run without it, put `confinement: best-effort` in the config",
                    cause.message);
    say_warning("%s; going on without it, as the config allows", cause.message);
    return true;
}

bool confine_worker(bool best_effort, struct error *err)
{
    tzset(); /* libc would read its file on first use, which is too late */
    raise_descriptor_limit();
    return drop_privileges(err) && apply(confine_files, best_effort, err) &&
           apply(confine_calls, best_effort, err);
}
