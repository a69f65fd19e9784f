about: "GitHub, read-only: git fetch and LFS, REST reads, GraphQL queries, archives and release downloads"
optional: true
credential:
  hosts: [github.com, api.github.com, codeload.github.com, raw.githubusercontent.com]
  auth: basic:x-access-token
  env: [GH_TOKEN, GITHUB_TOKEN]
  prefix: ghp_
git_config:
  url.https://github.com/.insteadOf: ["git@github.com:", "ssh://git@github.com/"]
with_key:
  - methods: GET
    websocket: false
  - host: github.com
    git: {fetch: "*/*"}
  - host: api.github.com
    methods: POST
    paths: /graphql
    graphql: {operations: query}
# Downloads redirect here, with a signed URL of their own.
without_key:
  - host: [objects.githubusercontent.com, release-assets.githubusercontent.com]
    methods: GET
    websocket: false
  - host: github-cloud.githubusercontent.com
    methods: GET
    paths: /alambic/media/**
    websocket: false
