use: [anthropic, pypi]

tests:
  - {request: "POST https://api.anthropic.com/v1/messages", expect: allow, credential: anthropic}
  - {request: "GET https://example.org/", expect: deny}
