# `attach`, `detach`, and the `programs` of a rule.
libkeysluice_a_SOURCES += \
	base/descriptors.c base/descriptors.h \
	capture/finder.c capture/finder.h \
	capture/interfaces.c capture/interfaces.h \
	capture/processes.c capture/processes.h \
	capture/sockets.c capture/sockets.h \
	cli/attach.c \
	keeper/attach_socket.c keeper/attach_socket.h \
	keeper/attachments.c keeper/attachments.h \
	keeper/finder_post.c keeper/finder_post.h \
	policy/program.c policy/program.h \
	proxy/ingress/program.c proxy/ingress/program.h

unit_tests += tests/unit/programs_test
