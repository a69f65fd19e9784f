# Credentials that are more than a static key, and the helpers that fetch them.
libkeysluice_a_SOURCES += \
	cli/mint.c cli/run_logins.c cli/run_logins.h \
	cli/secret.h cli/secret_import.c cli/secret_list.c cli/secret_set.c \
	keeper/command.c keeper/command.h \
	keeper/config_from.c \
	keeper/helper.c keeper/helper.h \
	keeper/lease.c keeper/lease.h keeper/lease_message.h keeper/lease_renew.c keeper/lease_state.h \
	keeper/mint_order.h \
	policy/credential_options.c policy/credential_options.h \
	policy/repositories.c policy/repositories.h \
	policy/url.c policy/url.h \
	proxy/filters/token_endpoint.c proxy/filters/token_endpoint.h \
	proxy/helper.c proxy/helper.h \
	proxy/origin/call.c proxy/origin/call.h \
	proxy/leases.c proxy/leases.h \
	proxy/mint/github_app.c proxy/mint/mint.c proxy/mint/mint.h proxy/mint/oauth2.c \
	vault/jwt.c vault/jwt.h \
	vault/login.c vault/login.h \
	vault/receipt.c vault/receipt.h vault/term.h \
	vault/value.c vault/value.h

unit_tests += tests/unit/lease_parts_test
