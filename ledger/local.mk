libkeysluice_a_SOURCES += \
	ledger/place.c ledger/posting.c ledger/prices.c ledger/prices_compile.c ledger/summary.c
