libkeysluice_a_SOURCES += \
	vault/aws_key.c vault/backup.c vault/content.c vault/derive.c vault/jwt.c \
	vault/keyfile.c vault/login.c vault/placeholder.c vault/prompt.c vault/receipt.c \
	vault/records.c vault/seal.c vault/source.c vault/token.c vault/value.c vault/vault.c
