/* policy/import/agent_sandbox.c: the egress rules of a SandboxTemplate or a NetworkPolicy. They
 * hold addresses and ports only. */
#include "policy/import/formats.h"

bool agent_sandbox_detect(struct importer *im)
{
    return word_is_among(text_at(im->root, "kind"), WORDS("SandboxTemplate", "NetworkPolicy"));
}

static void add_peer(struct importer *im, const struct yaml_node *peer, struct draft draft)
{
    const struct yaml_node *block = yaml_get(peer, "ipBlock");
    struct draft denial = draft;

    if (!block) {
        import_note(im, peer, "left out a selector of pods; allow their Service by name");
        return;
    }
    denial.denies = true;
    draft.relay = "tcp";
    draft_check_keys(im, &draft, block, WORDS("cidr", "except"));
    drafts_add_hosts(im, &im->rules, &draft, yaml_get(block, "cidr"), STARS_NONE);
    drafts_add_hosts(im, &im->rules, &denial, yaml_get(block, "except"), STARS_NONE);
    import_note(im, block, "a range allows requests to its addresses; list host names separately");
}

static void add_peers(struct importer *im, const struct yaml_node *rule, struct draft draft)
{
    const struct yaml_node *peers = yaml_get(rule, "to");

    for (size_t i = 0; i < yaml_count(peers); i++)
        add_peer(im, yaml_item(peers, i), draft);
    if (yaml_count(peers))
        return;
    draft_set_host(im, &draft, "**", STARS_AS_OURS);
    draft_relay_unless_web(&draft);
    if (draft.ports[0].first == 53)
        draft_cannot(&draft, "keysluice answers DNS itself");
    drafts_add(im, &im->rules, &draft);
}

static bool read_port(struct importer *im, struct draft *draft, const struct yaml_node *entry)
{
    struct port_range *range = arena_alloc(&im->arena, 1, sizeof *range);
    const char *first = text_at(entry, "port"), *last = text_at(entry, "endPort");

    if (entry->kind != YAML_MAP || !word_is_among(text_at(entry, "protocol"), WORDS("", "TCP")))
        return false;
    if (!yaml_get(entry, "port"))
        return true;
    draft->ports = range;
    return port_parse(span_of(first), &range->first) &&
           port_parse(span_of(*last ? last : first), &range->last) && range->first <= range->last;
}

static void read_rule(struct importer *im, const struct yaml_node *rule)
{
    const struct yaml_node *ports = yaml_get(rule, "ports");

    if (!import_check(im, yaml_check_keys(rule, "an egress rule", WORDS("to", "ports"), im->err)))
        return;
    if (!yaml_count(ports))
        add_peers(im, rule, draft_new(rule, false));
    for (size_t i = 0; i < yaml_count(ports); i++) {
        struct draft draft = draft_new(yaml_item(ports, i), false);

        if (read_port(im, &draft, draft.place))
            add_peers(im, rule, draft);
        else
            import_note(im, draft.place, "left out a port: only TCP ports by number are carried");
    }
}

void agent_sandbox_read(struct importer *im)
{
    const struct yaml_node *spec = yaml_get(im->root, "spec");
    bool is_template = same_text(text_at(im->root, "kind"), "SandboxTemplate");
    const struct yaml_node *policy = is_template ? yaml_get(spec, "networkPolicy") : spec;
    const struct yaml_node *egress = yaml_get(policy, "egress");

    if (same_text(text_at(spec, "networkPolicyManagement"), "Unmanaged")) {
        import_note(im, spec, "the template's network is managed elsewhere; import that policy");
        return;
    }
    if (is_template && !policy)
        drafts_add_everything(im, &im->rules, spec);
    for (size_t i = 0; i < yaml_count(egress) && !im->failed; i++)
        read_rule(im, yaml_item(egress, i));
}
