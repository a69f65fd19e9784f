libkeysluice_a_SOURCES += \
	cli/context.c cli/context.h \
	cli/env.c \
	cli/reload.c \
	cli/serve.c \
	keeper/admin.c keeper/admin.h \
	keeper/admin_calls.c keeper/admin_calls.h \
	keeper/admin_client.c keeper/admin_client.h \
	keeper/channel.c keeper/channel.h \
	keeper/codec.c keeper/codec.h \
	keeper/config.c keeper/config.h \
	keeper/config_limits.c \
	keeper/config_parts.h \
	keeper/config_serve.c \
	keeper/config_upstream.c \
	keeper/context.c keeper/context.h \
	keeper/doors.c keeper/doors.h \
	keeper/home.c keeper/home.h \
	keeper/keeper.c keeper/keeper.h \
	keeper/machine.c keeper/machine.h \
	keeper/messages.c keeper/messages.h \
	keeper/notify.c keeper/notify.h \
	keeper/process.c keeper/process.h \
	keeper/reload.c \
	keeper/roster.c keeper/roster.h \
	keeper/roster_output.c \
	keeper/settings.c keeper/settings.h \
	keeper/state.h \
	keeper/supervisor.c keeper/supervisor.h \
	keeper/timer.h \
	keeper/unix_socket.c keeper/unix_socket.h \
	proxy/confine.c proxy/confine.h \
	proxy/confine_calls.c \
	proxy/confine_files.c \
	proxy/confine_layers.h

unit_tests += \
	tests/unit/channel_test \
	tests/unit/config_test \
	tests/unit/confine_test \
	tests/unit/supervisor_test

include keeper/approvals.mk
include keeper/fleet.mk
