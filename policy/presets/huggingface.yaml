about: "Hugging Face Hub, read-only: models, data sets and their download hosts"
optional: true
credential:
  hosts: huggingface.co
  env: [HF_TOKEN]
  prefix: hf_
withhold: [HUGGING_FACE_HUB_TOKEN]
with_key:
  - methods: GET
    websocket: false
    # These answer a GET with a token that can write.
    except: [/api/**/xet-write-token/**, /api/**/jwt]
  - methods: POST
    paths:
      - /api/models/*/*/paths-info/*
      - /api/datasets/*/*/paths-info/*
      - /*/*/git-upload-pack
      - /datasets/*/*/git-upload-pack
# Downloads redirect here, with a signed URL or a short-lived read token of their own.
without_key:
  - host:
      - cdn-lfs.hf.co
      - cdn-lfs-*.hf.co
      - "**.cdn.hf.co"
      - "*.xethub.hf.co"
      - "*.xethub-eu.hf.co"
    methods: GET
    websocket: false
