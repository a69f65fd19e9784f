libkeysluice_a_SOURCES += \
	proxy/ask.c proxy/ask_describe.c proxy/budget.c proxy/client.c proxy/confine.c \
	proxy/confine_calls.c proxy/confine_files.c proxy/dialect.c proxy/exchange.c \
	proxy/grant.c proxy/helper.c proxy/hold.c proxy/inspect.c proxy/leases.c proxy/leaves.c \
	proxy/passage.c proxy/postponed.c proxy/rates.c proxy/recorder.c proxy/refusal.c \
	proxy/relay.c proxy/sandbox.c proxy/slate.c proxy/worker.c \
	proxy/aws/chunks.c proxy/aws/claim.c proxy/aws/plan.c proxy/aws/scope.c \
	proxy/aws/sigv4.c \
	proxy/clerk/clerk.c proxy/clerk/database.c proxy/clerk/script.c proxy/clerk/sqlite.c \
	proxy/clerk/valkey.c \
	proxy/export/courier.c proxy/export/exporter.c proxy/export/handover.c \
	proxy/filters/aws.c proxy/filters/filter.c proxy/filters/key_places.c \
	proxy/filters/keys.c proxy/filters/leak.c proxy/filters/mask.c proxy/filters/range.c \
	proxy/filters/token_endpoint.c proxy/filters/tools.c \
	proxy/http/coding.c proxy/http/events.c proxy/http/h1.c proxy/http/h1_carrier.c \
	proxy/http/h1_read.c proxy/http/h1_server.c proxy/http/h2_carrier.c \
	proxy/http/h2_fields.c proxy/http/h2_server.c proxy/http/h2_session.c \
	proxy/http/h2_stream.c proxy/http/head.c proxy/http/trace.c proxy/http/websocket.c \
	proxy/ingress/dns.c proxy/ingress/dns_message.c proxy/ingress/gateway.c \
	proxy/ingress/hello.c proxy/ingress/listener.c proxy/ingress/names.c \
	proxy/ingress/program.c proxy/ingress/proxy.c proxy/ingress/requests.c \
	proxy/ingress/socks.c proxy/ingress/transparent.c proxy/ingress/tunnel.c \
	proxy/mask/anchors.c proxy/mask/escapes.c proxy/mask/lane.c proxy/mask/masker.c \
	proxy/mask/matcher.c proxy/mask/sieve_content.c proxy/mask/sieve_grpc.c \
	proxy/mask/sieve_watch.c proxy/mask/sieve_websocket.c \
	proxy/meter/answer.c proxy/meter/counter.c \
	proxy/meter/meter.c proxy/meter/multipart.c proxy/meter/order.c \
	proxy/meter/quote.c proxy/meter/reader.c proxy/meter/route.c proxy/meter/skim.c \
	proxy/meter/socket.c proxy/meter/tab.c proxy/meter/turns.c \
	proxy/meter/unasked.c proxy/meter/verdict.c \
	proxy/mint/aws.c proxy/mint/github_app.c proxy/mint/mint.c proxy/mint/oauth2.c \
	proxy/net/cipher.c proxy/net/conn.c proxy/net/loop.c proxy/net/race.c \
	proxy/net/resolver.c proxy/net/sessions.c proxy/net/share.c proxy/net/shelf.c \
	proxy/net/socket.c proxy/net/splice.c proxy/net/tls.c \
	proxy/origin/call.c proxy/origin/dial.c proxy/origin/fetch.c proxy/origin/pool.c

proxy/clerk/post.inc: $(srcdir)/proxy/clerk/post.lua
	$(AM_V_GEN)$(MKDIR_P) proxy/clerk && \
		sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n",/' $(srcdir)/proxy/clerk/post.lua >$@.new
	$(AM_V_at)mv $@.new $@

BUILT_SOURCES += proxy/clerk/post.inc
CLEANFILES += proxy/clerk/post.inc
