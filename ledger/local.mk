libkeysluice_a_SOURCES += \
	cli/usage.c \
	keeper/admin_usage.c \
	keeper/clerks.c keeper/clerks.h \
	keeper/config_ledger.c \
	ledger/book.h ledger/sqlite.c ledger/valkey.c \
	ledger/clerk.c ledger/clerk.h \
	ledger/database.c ledger/database.h \
	ledger/place.c ledger/place.h \
	ledger/posting.c ledger/posting.h \
	ledger/prices.c ledger/prices.h ledger/prices_compile.c \
	ledger/quote.c ledger/quote.h \
	ledger/summary.c ledger/summary.h \
	ledger/script.c ledger/script.h \
	policy/budget.c policy/budget.h \
	proxy/budget.c proxy/budget.h

ledger/post.inc: $(srcdir)/ledger/post.lua
	$(AM_V_GEN)$(MKDIR_P) ledger && \
		sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n",/' $(srcdir)/ledger/post.lua >$@.new
	$(AM_V_at)mv $@.new $@

BUILT_SOURCES += ledger/post.inc
CLEANFILES += ledger/post.inc
EXTRA_DIST += ledger/post.lua

unit_tests += tests/unit/ledger_test
