/* capture/processes.h: which processes are in a network namespace, as far as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* `proc` is an open /proc, and `netns` the inode number of the process's network namespace. */
typedef void process_visitor(void *context, int proc, pid_t pid, ino_t netns);

/* Visits each process that the caller may inspect. `path` is where /proc is. It opens directories
 * only. False, with errno set, if that cannot be listed. */
bool processes_visit(const char *path, process_visitor *visit, void *context);

/* The inode number of the namespace that `name` in `directory` stands for. Zero, with errno set,
 * if it cannot be told; ENOENT if that is no namespace any more. */
ino_t namespace_at(int directory, const char *name, dev_t nsfs);

/* N, if the link `name` in `directory` reads KIND:[N]; else zero. The link is not followed, so a
 * sandbox's own file system cannot make this wait. */
ino_t link_inode(int directory, const char *name, const char *kind);
