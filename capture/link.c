#include "capture/link.h"

#include "base/alloc.h"

#include <errno.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

bool link_open(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool link_send(int link, enum link_type type, int number)
{
    return link_send_with(link, type, number, span_of(NULL), -1);
}

bool link_send_with(int link, enum link_type type, int number, struct span text, int fd)
{
    int head[] = {(int)type, number};
    struct iovec parts[] = {{head, sizeof head}, {(void *)text.ptr, text.len}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    union control control = {.space = {0}};
    ssize_t sent;

    if (fd >= 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        memcpy(control.space + CMSG_LEN(0), &fd, sizeof fd);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    do
        sent = sendmsg(link, &packet, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent > 0;
}

enum link_result link_receive(int link, struct link_message *message, int flags)
{
    int head[2];
    struct iovec parts[] = {{head, sizeof head}, {message->text, sizeof message->text}};
    union control control = {.space = {0}};
    struct msghdr packet = {
        .msg_iov = parts,
        .msg_iovlen = COUNT_OF(parts),
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(sizeof(int)), /* the padding would admit a second one */
    };
    ssize_t len;

    /* A peer that died with messages unread leaves ECONNRESET ahead of its own last words. */
    do
        len = recvmsg(link, &packet, flags | MSG_CMSG_CLOEXEC);
    while (len < 0 && (errno == EINTR || errno == ECONNRESET));
    if (len < (ssize_t)sizeof head)
        return len < 0 && errno == EAGAIN ? LINK_EMPTY : LINK_CLOSED;

    message->type = (enum link_type)head[0];
    message->number = head[1];
    message->text_len = (size_t)len - sizeof head;
    message->fd = -1;
    if (control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&message->fd, control.space + CMSG_LEN(0), sizeof message->fd);
    return LINK_RECEIVED;
}
