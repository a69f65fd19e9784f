apiVersion: v1
kind: Service
metadata:
  name: keysluice
spec:
  selector: {app.kubernetes.io/name: keysluice}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
