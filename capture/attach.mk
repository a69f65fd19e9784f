# `attach`, `detach`, and the `programs` of a rule.
libkeysluice_a_SOURCES += \
	policy/program.c policy/program.h
