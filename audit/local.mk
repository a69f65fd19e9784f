libkeysluice_a_SOURCES += \
	audit/chain.c audit/chain.h \
	audit/check.c audit/check.h \
	audit/entry.h \
	audit/events.c audit/events.h \
	audit/feed.c audit/feed.h \
	audit/flood.c audit/flood.h \
	audit/frame.c audit/frame.h \
	audit/index.c audit/index.h \
	audit/journal.c audit/journal.h \
	audit/lines.c audit/lines.h \
	audit/log.c audit/log.h \
	audit/members.h \
	audit/recover.c audit/recover.h \
	audit/retention.c audit/retention.h \
	audit/seal.c audit/seal.h \
	audit/spool.c audit/spool.h \
	audit/store.c audit/store.h \
	audit/traffic.c audit/traffic.h
