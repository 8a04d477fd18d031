apiVersion: apps/v1
kind: Deployment
metadata:
  name: inferd
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain delay, and then time for the requests that were accepted.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: inferd}
      containers:
        - name: inferd
          image: inferd
          imagePullPolicy: IfNotPresent
          args: [serve, /models]
          env:
            - {name: INFERD_GRPC_PORT, value: "8500"}
            # Requests go on arriving until every proxy has dropped the pod.
            - {name: INFERD_DRAIN_DELAY_MS, value: "10000"}
            # A pod that lacks a model gets no requests, and stops a rollout.
            - {name: INFERD_STRICT_READINESS, value: "true"}
            - {name: INFERD_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8501}
            - {name: grpc, containerPort: 8500}
          # The CPU limit sets the number of workers.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
