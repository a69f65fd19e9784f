libkeysluice_a_SOURCES += \
	certs/ca.c certs/ca.h \
	certs/import.c \
	certs/java.c certs/java.h \
	certs/leaf.c certs/leaf.h \
	certs/roots.c certs/roots.h \
	certs/trust.c certs/trust.h \
	certs/wipe.c certs/wipe.h \
	certs/x509.c certs/x509.h

unit_tests += tests/unit/certs_test
