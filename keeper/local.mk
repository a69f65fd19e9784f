libkeysluice_a_SOURCES += \
	keeper/admin.c keeper/admin_approvals.c keeper/admin_calls.c keeper/admin_client.c \
	keeper/admin_sandboxes.c keeper/admin_usage.c keeper/approval_store.c keeper/approvals.c \
	keeper/attach_socket.c keeper/attachments.c keeper/channel.c keeper/clerks.c \
	keeper/codec.c keeper/command.c keeper/config.c keeper/config_from.c \
	keeper/config_ledger.c keeper/config_limits.c keeper/config_serve.c keeper/config_sinks.c \
	keeper/config_upstream.c keeper/context.c keeper/doors.c keeper/finder_post.c \
	keeper/guards.c keeper/helper.c keeper/home.c keeper/keeper.c keeper/lease.c \
	keeper/lease_renew.c keeper/machine.c keeper/messages.c keeper/metrics.c keeper/notify.c \
	keeper/process.c keeper/question.c keeper/question_text.c keeper/reload.c keeper/roster.c \
	keeper/roster_changes.c keeper/roster_index.c keeper/roster_json.c keeper/roster_output.c \
	keeper/roster_store.c keeper/settings.c keeper/sinks.c keeper/supervisor.c \
	keeper/unix_socket.c keeper/usage_json.c keeper/workers.c
