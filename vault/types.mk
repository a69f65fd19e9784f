# Credentials that are more than a static key, and the helpers that fetch them.
libkeysluice_a_SOURCES += \
	keeper/helper.c keeper/helper.h \
	policy/credential_options.c policy/credential_options.h \
	policy/url.c policy/url.h \
	proxy/helper.c proxy/helper.h \
	proxy/origin/call.c proxy/origin/call.h
