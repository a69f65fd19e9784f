libkeysluice_a_SOURCES += \
	policy/models.c \
	proxy/meter/answer.c proxy/meter/answer.h \
	ledger/call.h \
	proxy/meter/filters.h \
	proxy/meter/meter.c proxy/meter/meter.h \
	proxy/meter/multipart.c proxy/meter/multipart.h \
	proxy/meter/order.c proxy/meter/order.h \
	proxy/meter/reader.c \
	proxy/meter/route.c proxy/meter/route.h \
	proxy/meter/skim.c proxy/meter/skim.h \
	proxy/meter/socket.c \
	proxy/meter/tab.c proxy/meter/tab.h \
	proxy/meter/tally.c proxy/meter/tally.h \
	proxy/meter/turns.c proxy/meter/turns.h \
	proxy/meter/unasked.c \
	ledger/usage.h \
	proxy/meter/verdict.c proxy/meter/verdict.h

unit_tests += tests/unit/meter_test
