# `policy import`.
libkeysluice_a_SOURCES += \
	cli/policy_import.c \
	policy/import/agent_sandbox.c \
	policy/import/clawk.c \
	policy/import/cubesandbox.c \
	policy/import/draft.c \
	policy/import/draft.h \
	policy/import/flue.c \
	policy/import/formats.h \
	policy/import/import.c \
	policy/import/import.h \
	policy/import/iron_proxy.c \
	policy/import/keys.c \
	policy/import/list.c \
	policy/import/notes.c \
	policy/import/opensandbox.c \
	policy/import/openshell.c \
	policy/import/openshell_rules.c \
	policy/import/order.c \
	policy/import/paths.c \
	policy/import/relate.c \
	policy/import/sandbox_runtime.c \
	policy/import/simple.c \
	policy/import/words.c \
	policy/import/write.c
EXTRA_DIST += contrib/kubernetes contrib/recipes
