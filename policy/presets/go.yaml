about: "The Go module mirror and checksum database, read-only"
without_key:
  - host: [proxy.golang.org, sum.golang.org]
    methods: GET
    websocket: false
  # Large modules redirect to this bucket. Every other bucket on the host is a stranger's.
  - host: storage.googleapis.com
    methods: GET
    paths: /proxy-golang-org-prod/**
    websocket: false
