libkeysluice_a_SOURCES += \
	audit/chain.c audit/check.c audit/copy.c audit/cursor.c audit/display.c audit/envelope.c \
	audit/events.c audit/feed.c audit/finding.c audit/flood.c audit/frame.c audit/head.c \
	audit/index.c audit/journal.c audit/lines.c audit/log.c audit/members.c audit/moment.c \
	audit/reader.c audit/record.c audit/recover.c \
	audit/report.c audit/report_json.c audit/report_page.c \
	audit/retention.c audit/seal.c audit/spool.c audit/stand_in.c audit/store.c \
	audit/tally.c audit/traffic.c audit/verify.c
