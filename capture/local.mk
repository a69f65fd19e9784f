libkeysluice_a_SOURCES += \
	capture/capture.c capture/environment.c capture/etc.c capture/finder.c \
	capture/finder_confine.c capture/init.c capture/interfaces.c capture/job.c \
	capture/libnftnl.c capture/link.c capture/mount.c capture/namespace.c capture/netlink.c \
	capture/network.c capture/plan.c capture/processes.c capture/publish.c capture/redirect.c \
	capture/setup.c capture/sockets.c capture/splice.c capture/syscalls.c capture/view.c
