about: "Anthropic API: messages, token counts and the model list"
credential:
  hosts: api.anthropic.com
  auth: header:x-api-key
  env: [ANTHROPIC_API_KEY]
  prefix: sk-ant-api03-
withhold: [ANTHROPIC_AUTH_TOKEN]
with_key:
  - methods: POST
    paths: [/v1/messages, /v1/messages/count_tokens, /v1/complete]
  - methods: GET
    paths: [/v1/models, /v1/models/*]
