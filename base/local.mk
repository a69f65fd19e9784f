libkeysluice_a_SOURCES += \
	base/address.c base/alloc.c base/arena.c base/buffer.c base/clock.c base/descriptors.c \
	base/error.c base/fields.c base/file.c base/format.c base/json_stream.c base/library.c \
	base/libsqlite.c base/privileges.c base/quantity.c base/say.c base/secret.c \
	base/slips.c base/span.c base/table.c base/text.c base/utf16.c base/wire.c \
	base/yaml.c base/yaml_parse.c
