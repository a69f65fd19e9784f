# Rules that read what a request carries: git, mcp, jsonrpc and graphql.
libkeysluice_a_SOURCES += \
	base/json_stream.c base/json_stream.h \
	policy/body.h \
	proxy/hold.c proxy/hold.h \
	proxy/http/events.c proxy/http/events.h
