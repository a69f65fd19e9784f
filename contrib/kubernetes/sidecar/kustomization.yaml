apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod.yaml]
configMapGenerator:
  - name: keysluice-sidecar-config
    files: [config.yaml, policy.yaml]
images:
  - name: keysluice
    newName: registry.example.com/keysluice  # your own build, with sh and nft
    newTag: latest
