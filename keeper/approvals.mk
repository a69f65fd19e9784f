libkeysluice_a_SOURCES += \
	cli/approve.c \
	cli/held.c cli/held.h cli/held_prompt.c \
	keeper/admin_approvals.c \
	keeper/approval_store.c keeper/approval_store.h \
	keeper/approvals.c keeper/approvals.h \
	keeper/question.c keeper/question.h \
	keeper/question_text.c keeper/question_text.h \
	proxy/ask.c proxy/ask.h \
	proxy/ask_describe.c proxy/ask_describe.h

unit_tests += tests/unit/policy_ask_test tests/unit/question_test
