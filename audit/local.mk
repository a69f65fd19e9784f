libkeysluice_a_SOURCES += \
	audit/chain.c audit/chain.h \
	audit/check.c audit/check.h \
	audit/display.c audit/display.h \
	audit/entry.h \
	audit/events.c audit/events.h \
	audit/feed.c audit/feed.h \
	audit/finding.c audit/finding.h \
	audit/flood.c audit/flood.h \
	audit/frame.c audit/frame.h \
	audit/head.c audit/head.h \
	audit/index.c audit/index.h \
	audit/journal.c audit/journal.h \
	audit/lines.c audit/lines.h \
	audit/log.c audit/log.h \
	audit/members.c audit/members.h \
	audit/moment.c audit/moment.h \
	audit/reader.c audit/reader.h \
	audit/recover.c audit/recover.h \
	audit/retention.c audit/retention.h \
	audit/seal.c audit/seal.h \
	audit/spool.c audit/spool.h \
	audit/stand_in.c audit/stand_in.h \
	audit/store.c audit/store.h \
	audit/traffic.c audit/traffic.h \
	audit/verify.c audit/verify.h \
	cli/audit.c cli/audit_verify.c cli/audit_verify.h

include audit/export.mk

EXTRA_DIST += contrib/verify_audit.py

audit_test_bench = tests/unit/audit_bench.c tests/unit/audit_bench.h

unit_tests += tests/unit/audit_log_test tests/unit/audit_crash_test tests/unit/audit_moment_test
tests_unit_audit_log_test_SOURCES = tests/unit/audit_log_test.c $(audit_test_bench)
tests_unit_audit_crash_test_SOURCES = tests/unit/audit_crash_test.c $(audit_test_bench)
tests_unit_audit_crash_test_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=write,--wrap=renameat,--wrap=unlinkat,--wrap=openat,--wrap=fdatasync
