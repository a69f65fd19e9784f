libkeysluice_a_SOURCES += \
	capture/capture.c \
	capture/capture.h \
	capture/environment.c \
	capture/environment.h \
	capture/etc.c \
	capture/etc.h \
	capture/init.c \
	capture/init.h \
	capture/job.c \
	capture/job.h \
	capture/link.c \
	capture/link.h \
	capture/mount.c \
	capture/mount.h \
	capture/namespace.c \
	capture/namespace.h \
	capture/netlink.c \
	capture/netlink.h \
	capture/network.c \
	capture/network.h \
	capture/plan.c \
	capture/plan.h \
	capture/publish.c \
	capture/publish.h \
	capture/redirect.c \
	capture/redirect.h \
	capture/setup.c \
	capture/setup.h \
	capture/splice.c \
	capture/splice.h \
	capture/syscalls.c \
	capture/syscalls.h \
	capture/view.c \
	capture/view.h \
	cli/doctor.c \
	cli/run.c \
	cli/run_denials.c \
	cli/run_denials.h \
	cli/run_options.c \
	cli/run_options.h \
	cli/run_plan.c \
	cli/run_plan.h

include capture/attach.mk

unit_tests += tests/unit/capture_test
