libkeysluice_a_SOURCES += \
	base/yaml.c base/yaml.h base/yaml_parse.c \
	cli/ask_tool.c cli/ask_tool.h \
	cli/init.c cli/survey.c cli/survey.h \
	cli/policy.c cli/policy.h cli/policy_check.c cli/policy_explain.c \
	cli/trust.c \
	cli/policy_flags.c cli/policy_flags.h \
	policy/classify.c policy/classify.h \
	policy/credential.c policy/credential.h policy/credential_text.c \
	policy/file.c policy/file.h \
	policy/glob.c policy/glob.h \
	policy/host.c policy/host.h policy/host_pattern.c \
	policy/decide.c policy/decide.h \
	policy/diff.c policy/diff.h \
	policy/example.c policy/example.h \
	policy/index.c policy/index.h \
	policy/lint.c policy/lint.h \
	policy/load.c policy/load.h policy/load_keys.c policy/load_rule.c policy/load_use.c \
	policy/match.c policy/rule.h \
	policy/path.c policy/path.h \
	policy/policy.c policy/policy.h \
	policy/refusal.c policy/refusal.h \
	policy/preset.c policy/preset.h \
	policy/reason.c policy/reason.h \
	policy/trial.c policy/trial.h \
	policy/trust.c policy/trust.h

preset_files = \
	$(srcdir)/policy/presets/anthropic.yaml \
	$(srcdir)/policy/presets/azure-openai.yaml \
	$(srcdir)/policy/presets/bedrock.yaml \
	$(srcdir)/policy/presets/claude-code.yaml \
	$(srcdir)/policy/presets/codex.yaml \
	$(srcdir)/policy/presets/crates.yaml \
	$(srcdir)/policy/presets/gemini.yaml \
	$(srcdir)/policy/presets/github.yaml \
	$(srcdir)/policy/presets/go.yaml \
	$(srcdir)/policy/presets/huggingface.yaml \
	$(srcdir)/policy/presets/maven.yaml \
	$(srcdir)/policy/presets/openai.yaml \
	$(srcdir)/policy/presets/openrouter.yaml \
	$(srcdir)/policy/presets/pypi.yaml

policy/presets.inc: $(srcdir)/policy/embed-presets $(preset_files)
	$(AM_V_GEN)$(MKDIR_P) policy && $(SHELL) $(srcdir)/policy/embed-presets $(preset_files) >$@.new
	$(AM_V_at)mv $@.new $@

BUILT_SOURCES += policy/presets.inc
CLEANFILES += policy/presets.inc
EXTRA_DIST += policy/embed-presets $(preset_files)

unit_tests += \
	tests/unit/policy_decide_test \
	tests/unit/policy_host_test \
	tests/unit/policy_load_test \
	tests/unit/policy_path_test \
	tests/unit/policy_preset_test
EXTRA_DIST += tests/unit/policy_support.h

include policy/content.mk
include policy/import/import.mk
