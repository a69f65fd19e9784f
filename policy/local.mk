libkeysluice_a_SOURCES += \
	policy/budget.c policy/classify.c policy/credential.c policy/credential_options.c \
	policy/credential_text.c policy/decide.c policy/diff.c policy/displace.c policy/example.c \
	policy/file.c policy/glob.c policy/host.c policy/host_pattern.c policy/index.c \
	policy/lint.c policy/load.c policy/load_keys.c policy/load_rule.c policy/load_use.c \
	policy/match.c policy/models.c policy/path.c policy/policy.c policy/preset.c policy/program.c \
	policy/reason.c policy/refusal.c policy/refusal_act.c policy/repositories.c \
	policy/tests.c policy/trial.c policy/trust.c policy/url.c \
	policy/content/content.c policy/content/git.c policy/content/graphql_document.c \
	policy/content/json_tree.c policy/content/read_git.c policy/content/read_graphql.c \
	policy/content/read_rpc.c policy/content/terms_match.c policy/content/terms_read.c \
	policy/content/traffic.c \
	policy/import/agent_sandbox.c policy/import/clawk.c policy/import/cubesandbox.c \
	policy/import/draft.c policy/import/flue.c policy/import/import.c \
	policy/import/iron_proxy.c policy/import/keys.c policy/import/list.c \
	policy/import/notes.c policy/import/opensandbox.c policy/import/openshell.c \
	policy/import/openshell_rules.c policy/import/order.c policy/import/paths.c \
	policy/import/relate.c policy/import/sandbox_runtime.c policy/import/simple.c \
	policy/import/words.c policy/import/write.c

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
