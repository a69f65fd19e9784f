# A unit test is one file: tests/unit/NAME_test is built from tests/unit/NAME_test.c.
unit_tests = \
	tests/unit/audit_crash_test tests/unit/audit_log_test tests/unit/audit_moment_test \
	tests/unit/base_test tests/unit/capture_test tests/unit/certs_test \
	tests/unit/channel_test tests/unit/config_test tests/unit/confine_test tests/unit/conn_test \
	tests/unit/derived_test tests/unit/h1_read_test tests/unit/lease_parts_test \
	tests/unit/leaves_test tests/unit/ledger_test tests/unit/matcher_test \
	tests/unit/meter_test tests/unit/policy_ask_test tests/unit/policy_content_test \
	tests/unit/policy_decide_test tests/unit/policy_host_test tests/unit/policy_load_test \
	tests/unit/policy_path_test tests/unit/policy_preset_test tests/unit/programs_test \
	tests/unit/question_test tests/unit/shelf_test tests/unit/sieve_test tests/unit/sigv4_test \
	tests/unit/slate_test tests/unit/streaming_test tests/unit/supervisor_test \
	tests/unit/tally_test tests/unit/vault_test

LDADD = $(product_libraries) $(CMOCKA_LIBS)
if HAVE_CMOCKA
check_PROGRAMS = $(unit_tests)
TESTS = $(unit_tests)
endif

tests_unit_audit_log_test_SOURCES = tests/unit/audit_log_test.c tests/unit/audit_bench.c
tests_unit_audit_crash_test_SOURCES = tests/unit/audit_crash_test.c tests/unit/audit_bench.c
tests_unit_audit_crash_test_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=write,--wrap=renameat,--wrap=unlinkat,--wrap=openat,--wrap=fdatasync

# The benchmark builds and runs these.
EXTRA_PROGRAMS = tests/bench/journal tests/bench/scan
tests_bench_journal_LDADD = $(product_libraries)
tests_bench_scan_LDADD = $(product_libraries)
CLEANFILES += $(EXTRA_PROGRAMS)
