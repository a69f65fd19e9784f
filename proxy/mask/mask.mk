libkeysluice_a_SOURCES += \
	proxy/filters/leak.c proxy/filters/leak.h \
	proxy/filters/mask.c proxy/filters/mask.h \
	proxy/filters/range.c proxy/filters/range.h \
	proxy/http/coding.c proxy/http/coding.h \
	proxy/http/websocket.c proxy/http/websocket.h \
	proxy/mask/anchors.c proxy/mask/anchors.h \
	proxy/mask/avx2.h \
	proxy/mask/escapes.c proxy/mask/escapes.h \
	proxy/mask/lane.c proxy/mask/lane.h \
	proxy/mask/masker.c proxy/mask/masker.h \
	proxy/mask/matcher.c proxy/mask/matcher.h \
	proxy/mask/sieve.h \
	proxy/mask/sieve_content.c \
	proxy/mask/sieve_grpc.c \
	proxy/mask/sieve_watch.c \
	proxy/mask/sieve_websocket.c

unit_tests += tests/unit/matcher_test tests/unit/sieve_test
EXTRA_DIST += tests/unit/mask_support.h

# The benchmark builds and runs it.
EXTRA_PROGRAMS += tests/bench/scan
tests_bench_scan_LDADD = $(product_libraries)
CLEANFILES += tests/bench/scan
