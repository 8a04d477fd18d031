apiVersion: apps/v1
kind: Deployment
metadata:
  name: inferd
spec:
  replicas: 2
  # One more pod would wait for ever where there is no spare GPU.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: inferd
          env:
            # Models that name no devices run on every GPU of the pod.
            - {name: INFERD_DEFAULT_DEVICES, value: gpu}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
