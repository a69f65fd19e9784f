libkeysluice_a_SOURCES += \
	proxy/http/h2.h \
	proxy/http/h2_carrier.c \
	proxy/http/h2_fields.c proxy/http/h2_fields.h \
	proxy/http/h2_server.c \
	proxy/http/h2_session.c \
	proxy/http/h2_stream.c
