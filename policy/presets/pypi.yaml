about: "The Python Package Index, read-only"
without_key:
  - host: [pypi.org, files.pythonhosted.org]
    methods: GET
    websocket: false
