apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: inferd
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  # An InferenceService asks for it by name, so that it takes no models from other runtimes.
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
    - {name: tensorflow, version: "1", autoSelect: false}
    - {name: tensorflow, version: "2", autoSelect: false}
    - {name: huggingface, version: "1", autoSelect: false}
    - {name: triton, version: "2", autoSelect: false}
  protocolVersions: [v2, grpc-v2, v1, grpc-v1]
  containers:
    - name: kserve-container
      image: inferd
      imagePullPolicy: IfNotPresent
      args:
        - serve
        - /mnt/models
        - --port=8080
        - --grpc-port=9000
        - --drain-delay-ms=10000
        - --strict-readiness
        - --log-format=json
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
