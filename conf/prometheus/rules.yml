# Alerts for servers that are scraped as the job "inferd". Set the latency to suit your models.
groups:
  - name: inferd
    rules:
      - alert: InferdDown
        expr: up{job="inferd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: It has stopped, or it wants a key that Prometheus does not send.

      - alert: InferdModelNotServed
        expr: max by (instance, model) (inferd_model_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No version of {{ $labels.model }} is served on {{ $labels.instance }}"
          description: It failed to load, was unloaded, or has lost its files. The log says which.

      # A server that started on an empty folder has no series for the alert above.
      - alert: InferdNoModels
        expr: up{job="inferd"} == 1 unless on (instance) inferd_model_ready
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found no model"
          description: Its volume may not be mounted. The log names whatever was skipped.

      - alert: InferdLoadFailed
        expr: increase(inferd_model_load_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.model }} did not load on {{ $labels.instance }}"
          description: The version before it, if any, is still served. The log gives the reason.

      - alert: InferdErrors
        expr: >-
          sum by (model) (rate(inferd_requests_total{code=~"5.."}[5m]))
          / sum by (model) (rate(inferd_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} fail"
          description: 503 means overload, and 504 a deadline that passed.

      - alert: InferdRefusing
        expr: >-
          sum by (instance, reason)
          (rate(inferd_refusals_total{reason=~"queue_.*|bytes_in_flight|connections"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning requests away, for {{ $labels.reason }}"
          description: Add cores or replicas, or raise that limit.

      - alert: InferdSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (model, le) (rate(inferd_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency of {{ $labels.model }} is {{ $value | humanizeDuration }}"
          description: The dashboard's latency by stage shows where the time goes.

      - alert: InferdCoresBusy
        expr: avg by (instance, device) (rate(inferd_core_busy_seconds_total[5m])) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} is nearly always busy"
          description: More load will queue. Add cores or replicas.

      - alert: InferdGpuBusy
        expr: rate(inferd_gpu_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} is nearly always busy"
          description: More load will queue. Add GPUs, or try a lower precision.

      - alert: InferdFewDescriptors
        expr: process_open_fds{job="inferd"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to its limit on open files"
          description: Raise the limit, or have clients reuse their connections.
