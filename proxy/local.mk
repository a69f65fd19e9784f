libkeysluice_a_SOURCES += \
	cli/worker.c \
	proxy/client.c proxy/client.h \
	proxy/exchange.c proxy/exchange.h \
	proxy/filters/filter.c proxy/filters/filter.h \
	proxy/filters/key_places.c proxy/filters/key_places.h \
	proxy/filters/keys.c proxy/filters/keys.h \
	proxy/http/codec.h \
	proxy/http/h1.c proxy/http/h1.h \
	proxy/http/h1_carrier.c \
	proxy/http/h1_read.c proxy/http/h1_read.h \
	proxy/http/h1_server.c \
	proxy/http/head.c proxy/http/head.h \
	proxy/http/stream.h \
	proxy/ingress/dns.c proxy/ingress/dns.h \
	proxy/ingress/dns_message.c proxy/ingress/dns_message.h \
	proxy/ingress/hello.c proxy/ingress/hello.h \
	proxy/ingress/listener.c proxy/ingress/listener.h \
	proxy/ingress/names.c proxy/ingress/names.h \
	proxy/ingress/proxy.c proxy/ingress/proxy.h \
	proxy/ingress/socks.c proxy/ingress/socks.h \
	proxy/ingress/transparent.c proxy/ingress/transparent.h \
	proxy/ingress/tunnel.c proxy/ingress/tunnel.h \
	proxy/leaves.c proxy/leaves.h \
	proxy/net/conn.c proxy/net/conn.h \
	proxy/net/loop.c proxy/net/loop.h \
	proxy/net/race.c proxy/net/race.h \
	proxy/net/resolver.c proxy/net/resolver.h \
	proxy/net/share.c proxy/net/share.h \
	proxy/net/socket.c proxy/net/socket.h \
	proxy/net/splice.c proxy/net/splice.h \
	proxy/net/tls.c proxy/net/tls.h \
	proxy/origin/dial.c proxy/origin/dial.h \
	proxy/origin/fetch.c proxy/origin/fetch.h \
	proxy/origin/pool.c proxy/origin/pool.h \
	proxy/passage.c proxy/passage.h \
	proxy/rates.c proxy/rates.h \
	proxy/recorder.c proxy/recorder.h \
	proxy/refusal.c proxy/refusal.h \
	proxy/relay.c proxy/relay.h \
	proxy/sandbox.c proxy/sandbox.h \
	proxy/worker.c proxy/worker.h

include proxy/aws/aws.mk
include proxy/http/h2.mk
include proxy/mask/mask.mk
unit_tests += tests/unit/h1_read_test tests/unit/leaves_test
include proxy/gateway.mk
include proxy/meter/meter.mk
