apiVersion: v1
kind: Service
metadata:
  name: inferd
spec:
  ports:
    - {name: http, port: 8501, targetPort: http}
    - {name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c}
