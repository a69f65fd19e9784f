libkeysluice_a_SOURCES += \
	audit/cursor.c audit/cursor.h \
	audit/envelope.c audit/envelope.h \
	audit/sink.h \
	audit/tally.c audit/tally.h \
	cli/export.c \
	keeper/config_sinks.c \
	keeper/courier_order.h \
	keeper/metrics.c keeper/metrics.h \
	keeper/sinks.c keeper/sinks.h \
	proxy/export/courier.c proxy/export/courier.h \
	proxy/export/exporter.c proxy/export/exporter.h \
	proxy/export/handover.c proxy/export/handover.h \
	proxy/http/trace.c proxy/http/trace.h

unit_tests += tests/unit/tally_test

# The benchmark builds and runs it.
EXTRA_PROGRAMS += tests/bench/journal
tests_bench_journal_LDADD = $(product_libraries)
CLEANFILES += tests/bench/journal
