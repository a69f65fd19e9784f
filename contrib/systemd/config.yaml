# yaml-language-server: $schema=/usr/share/keysluice/schemas/config.schema.json
#
# The config of keysluice.service: see keysluice-config(5). Apply a change with
# `systemctl reload keysluice`. Until there is a sandbox, every connection is refused.

listen:
  proxy: 127.0.0.1:3128

# sandboxes:
#   ci: {policy: ci.yaml, source: [10.1.0.0/24]}
