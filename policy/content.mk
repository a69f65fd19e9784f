# Rules that read what a request carries: git, mcp, jsonrpc and graphql.
libkeysluice_a_SOURCES += \
	base/json_stream.c base/json_stream.h \
	policy/body.h \
	policy/content/content.c policy/content/content.h \
	policy/content/git.c policy/content/git.h \
	policy/content/graphql_document.c \
	policy/content/json_tree.c policy/content/json_tree.h \
	policy/content/read_git.c \
	policy/content/read_graphql.c \
	policy/content/read_rpc.c \
	policy/content/reader.h \
	policy/content/terms.h \
	policy/content/terms_match.c \
	policy/content/terms_read.c \
	policy/content/traffic.c policy/content/traffic.h \
	policy/refusal_act.c \
	policy/wording.h \
	proxy/dialect.c proxy/dialect.h \
	proxy/filters/tools.c proxy/filters/tools.h \
	proxy/hold.c proxy/hold.h \
	proxy/http/events.c proxy/http/events.h \
	proxy/inspect.c proxy/inspect.h \
	proxy/postponed.c proxy/postponed.h
unit_tests += tests/unit/policy_content_test tests/unit/streaming_test
