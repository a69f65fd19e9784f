listen:
  proxy: 0.0.0.0:3128
vault: {file: ../vault/vault, key_file: ../vault/vault.key}
# No `source`: pod addresses are reused, so only a token says who is calling.
sandboxes:
  agents: {policy: agents.yaml}
