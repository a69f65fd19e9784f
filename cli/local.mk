libkeysluice_a_SOURCES += \
	cli/args.c cli/args.h \
	cli/commands.c cli/commands.h \
	cli/complete.c \
	cli/help.c cli/help.h \
	cli/manual.c \
	cli/service_manager.c cli/service_manager.h
include cli/evidence.mk
