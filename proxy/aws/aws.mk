# Credentials of type aws.
libkeysluice_a_SOURCES += \
	proxy/aws/chunks.c proxy/aws/chunks.h \
	proxy/aws/claim.c proxy/aws/claim.h \
	proxy/aws/plan.c proxy/aws/plan.h \
	proxy/aws/scope.c proxy/aws/scope.h \
	proxy/aws/sigv4.c proxy/aws/sigv4.h \
	proxy/filters/aws.c proxy/filters/aws.h \
	proxy/mint/aws.c \
	vault/aws_key.c vault/aws_key.h

unit_tests += tests/unit/sigv4_test
