libkeysluice_a_SOURCES += \
	keeper/admin_sandboxes.c
