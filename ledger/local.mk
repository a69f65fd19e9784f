libkeysluice_a_SOURCES += \
	cli/usage.c \
	keeper/admin_usage.c \
	keeper/clerks.c keeper/clerks.h \
	keeper/config_ledger.c \
	proxy/clerk/book.h proxy/clerk/sqlite.c proxy/clerk/valkey.c \
	proxy/clerk/clerk.c keeper/clerk_order.h \
	proxy/clerk/database.c proxy/clerk/database.h \
	ledger/place.c ledger/place.h \
	ledger/posting.c ledger/posting.h \
	ledger/prices.c ledger/prices.h ledger/prices_compile.c \
	proxy/meter/quote.c proxy/meter/quote.h \
	ledger/summary.c ledger/summary.h \
	proxy/clerk/script.c proxy/clerk/script.h \
	policy/budget.c policy/budget.h \
	proxy/budget.c proxy/budget.h

proxy/clerk/post.inc: $(srcdir)/proxy/clerk/post.lua
	$(AM_V_GEN)$(MKDIR_P) ledger && \
		sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n",/' $(srcdir)/proxy/clerk/post.lua >$@.new
	$(AM_V_at)mv $@.new $@

BUILT_SOURCES += proxy/clerk/post.inc
CLEANFILES += proxy/clerk/post.inc
EXTRA_DIST += proxy/clerk/post.lua

unit_tests += tests/unit/ledger_test
