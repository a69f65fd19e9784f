apiVersion: apps/v1
kind: Deployment
metadata:
  name: keysluice
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: keysluice}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: keysluice}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1337
        runAsGroup: 1337
        fsGroup: 1337
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: keysluice}
      containers:
        - name: keysluice
          image: keysluice
          command: [keysluice, serve]
          env:
            # Below the mount, which belongs to root: a home must be its user's own.
            - {name: KEYSLUICE_HOME, value: /var/lib/keysluice/home}
            - {name: KEYSLUICE_CONFIG, value: /etc/keysluice/config/config.yaml}
          ports:
            - {name: proxy, containerPort: 3128}
          readinessProbe:
            tcpSocket: {port: proxy}
          lifecycle:
            # The Service needs a moment to stop sending connections here.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/keysluice/config, readOnly: true}
            - {name: vault, mountPath: /etc/keysluice/vault, readOnly: true}
            - {name: state, mountPath: /var/lib/keysluice}
      volumes:
        - name: config
          configMap: {name: keysluice-config}
        - name: vault
          secret: {secretName: keysluice-vault, defaultMode: 288}  # 0440
        - name: state
          emptyDir: {}
