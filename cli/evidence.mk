libkeysluice_a_SOURCES += \
	audit/report.c audit/report.h audit/report_json.c audit/report_page.c \
	cli/audit_log.c cli/audit_log.h \
	cli/audit_progress.c cli/audit_progress.h \
	cli/audit_report.c \
	cli/policy_replay.c \
	cli/run_suggest.c cli/run_suggest.h
