#include "cli/run_keyless.h"

#include "base/say.h"
#include "vault/source.h"

void keyless_watch(struct keyless *keyless, const struct policy *policy)
{
    for (size_t i = 0; i < policy_credential_count(policy); i++)
        if (source_preset_is_keyless(policy_credential(policy, i)))
            keyless->presets[keyless->count++].credential =
                credential_copy(policy_credential(policy, i));
}

void keyless_note(struct keyless *keyless, const struct entry_begin *begin,
                  const struct entry_end *end)
{
    struct host host;

    if (!keyless->count || begin->credential.len || !host_parse(begin->host, &host))
        return;
    for (size_t i = 0; i < keyless->count; i++)
        if (!keyless->presets[i].status &&
            credential_covers(keyless->presets[i].credential, &host, begin->port))
            keyless->presets[i].status = end->status;
}

void keyless_finish(struct keyless *keyless)
{
    for (size_t i = 0; i < keyless->count; i++) {
        struct credential *credential = keyless->presets[i].credential;

        if (keyless->presets[i].status)
            say("%s was used without a key, and answered %u. For what is private, set %s or run "
                "`keysluice secret set %s`",
                credential->name, keyless->presets[i].status, credential->env[0], credential->name);
        credential_free(credential);
    }
    keyless->count = 0;
}
