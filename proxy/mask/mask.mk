libkeysluice_a_SOURCES += \
	proxy/http/coding.c proxy/http/coding.h \
	proxy/http/websocket.c proxy/http/websocket.h
