#include "capture/processes.h"

#include "base/span.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SHORT_PATH_SIZE = 64,
};

ino_t link_inode(int directory, const char *name, const char *kind)
{
    char text[SHORT_PATH_SIZE];
    ssize_t len = readlinkat(directory, name, text, sizeof text);
    struct span head, rest;
    uint64_t inode;

    if (len > 0 && span_cut(span_at(text, (size_t)len), ':', &head, &rest) &&
        span_eq(head, span_of(kind)) && rest.len > 2 &&
        span_to_number(span_at(rest.ptr + 1, rest.len - 2), UINT64_MAX, &inode))
        return (ino_t)inode;
    return 0;
}

ino_t namespace_at(int directory, const char *name, dev_t nsfs)
{
    struct stat status;

    if (fstatat(directory, name, &status, 0) != 0)
        return 0;
    errno = ENOENT;
    return status.st_dev == nsfs ? status.st_ino : 0;
}

bool processes_visit(const char *path, process_visitor *visit, void *context)
{
    DIR *proc = opendir(path);
    char link[SHORT_PATH_SIZE];
    uint64_t pid;

    if (!proc)
        return false;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (!span_to_number(span_of(entry->d_name), INT32_MAX, &pid))
            continue;
        snprintf(link, sizeof link, "%d/ns/net", (int)pid);

        ino_t netns = link_inode(dirfd(proc), link, "net");

        if (netns)
            visit(context, dirfd(proc), (pid_t)pid, netns);
    }
    closedir(proc);
    return true;
}
