listen:
  proxy: []
  transparent: 127.0.0.1:3129
  dns: 127.0.0.1:3153
vault: {file: ../vault/vault, key_file: ../vault/vault.key}
# Only this pod can reach its loopback, and a redirected connection keeps the pod's own address.
sandboxes:
  agent: {policy: policy.yaml, source: [0.0.0.0/0]}
