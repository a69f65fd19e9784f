libkeysluice_a_SOURCES += \
	base/address.c base/address.h \
	base/alloc.c base/alloc.h \
	base/arena.c base/arena.h \
	base/buffer.c base/buffer.h \
	base/clock.c base/clock.h \
	base/error.c base/error.h \
	base/fields.c base/fields.h \
	base/file.c base/file.h \
	base/format.c base/format.h \
	base/list.h \
	base/privileges.c base/privileges.h \
	base/say.c base/say.h \
	base/secret.c base/secret.h \
	base/span.c base/span.h \
	base/table.c base/table.h \
	base/text.c base/text.h \
	base/wire.c base/wire.h
unit_tests += tests/unit/base_test
