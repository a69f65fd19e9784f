libkeysluice_a_SOURCES += \
	certs/server.h \
	cli/env_gateway.c cli/env_gateway.h \
	proxy/ingress/gateway.c proxy/ingress/gateway.h
