libkeysluice_a_SOURCES += cli/args.c cli/args.h cli/commands.h
include cli/evidence.mk
