libkeysluice_a_SOURCES += \
	cli/sandbox.c \
	keeper/admin_sandboxes.c \
	keeper/roster_changes.c keeper/roster_changes.h \
	keeper/roster_index.c \
	keeper/roster_json.c keeper/roster_json.h \
	keeper/roster_store.c keeper/roster_store.h \
	proxy/slate.c proxy/slate.h

unit_tests += tests/unit/slate_test
