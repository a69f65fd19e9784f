about: "crates.io, read-only"
without_key:
  - host: [index.crates.io, static.crates.io]
    methods: GET
    websocket: false
  - host: crates.io
    methods: GET
    paths: /api/v1/crates/**
    websocket: false
