apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: behind-keysluice
spec:
  # Each claim brings its own token, in the variables from `keysluice env --instance`.
  envVarsInjectionPolicy: Allowed
  # This replaces the default, which opens the internet and blocks a proxy inside the cluster.
  networkPolicy:
    egress:
      - to:
          - podSelector:
              matchLabels: {app.kubernetes.io/name: keysluice}
        ports:
          - {protocol: TCP, port: 3128}
  podTemplate:
    metadata:
      labels: {keysluice/sandbox: "true"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: registry.example.com/agent  # your own
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/keysluice-ca, readOnly: true}
      volumes:
        - name: ca
          configMap: {name: keysluice-ca}
---
# A claim names a pool. One that sets variables always starts a new pod, so none is kept warm.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: behind-keysluice
spec:
  replicas: 0
  sandboxTemplateRef: {name: behind-keysluice}
