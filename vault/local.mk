libkeysluice_a_SOURCES += \
	cli/ca.c cli/change.c cli/change.h cli/secret.c cli/vault.c \
	vault/backup.c vault/backup.h \
	vault/content.c vault/content.h \
	vault/derive.c vault/derive.h \
	vault/keyfile.c vault/keyfile.h \
	vault/placeholder.c vault/placeholder.h \
	vault/prompt.c vault/prompt.h \
	vault/seal.c vault/seal.h \
	vault/source.c vault/source.h \
	vault/records.c vault/records.h \
	vault/token.c vault/token.h \
	vault/vault.c vault/vault.h

unit_tests += tests/unit/derived_test tests/unit/vault_test

include vault/types.mk
