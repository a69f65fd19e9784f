#include "base/descriptors.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
};

bool descriptors_send(int socket, struct span bytes, const struct descriptors *descriptors)
{
    struct iovec content = {(void *)bytes.ptr, bytes.len};
    struct msghdr packet = {.msg_iov = &content, .msg_iovlen = 1};
    union control control = {.space = {0}};
    size_t size = descriptors->count * sizeof(int);

    if (size) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(size);
        memcpy(control.space + CMSG_LEN(0), descriptors->items, size);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    errno = EMSGSIZE; /* for a part sent */
    return sendmsg(socket, &packet, MSG_NOSIGNAL) == (ssize_t)bytes.len;
}

ssize_t descriptors_receive(int socket, void *bytes, size_t size, struct descriptors *descriptors)
{
    struct iovec content = {bytes, size};
    union control control = {.space = {0}};
    struct msghdr packet = {.msg_iov = &content,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t len = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);

    descriptors->count = 0;
    if (len >= 0 && control.header.cmsg_type == SCM_RIGHTS) {
        descriptors->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(descriptors->items, control.space + CMSG_LEN(0), descriptors->count * sizeof(int));
    }
    if (len < 0 || !(packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
        return len;
    descriptors_close(descriptors);
    errno = EMSGSIZE;
    return -1;
}

int descriptors_take(struct descriptors *descriptors, size_t index)
{
    int fd = descriptors->items[index];

    descriptors->items[index] = -1;
    return fd;
}

void descriptors_close(struct descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        if (descriptors->items[i] >= 0)
            close(descriptors->items[i]);
    descriptors->count = 0;
}
