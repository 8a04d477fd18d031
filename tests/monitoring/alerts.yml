# For `promtool test rules`. A series has a value each minute.
rule_files:
  - ../../conf/prometheus/rules.yml

tests:
  - name: A server near every threshold raises nothing
    interval: 1m
    input_series:
      - series: 'up{job="inferd"}'
        values: 1x23 0 1
      - series: 'inferd_model_ready{model="net",version="1"}'
        values: 1x25
      - series: 'inferd_model_ready{model="net",version="2"}'
        values: 0x25
      - series: 'inferd_model_load_failures_total{model="net"}'
        values: 0 1x24
      - series: 'inferd_requests_total{model="net",code="200"}'
        values: 0+960x25
      - series: 'inferd_requests_total{model="net",code="400"}'
        values: 0+500x25
      - series: 'inferd_requests_total{model="net",code="503"}'
        values: 0+60x25
      - series: 'inferd_refusals_total{reason="queue_time"}'
        values: 0x22 9 9 9
      - series: 'inferd_refusals_total{reason="unauthorized"}'
        values: 0+9x25
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="1"}'
        values: 0+995x25
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="2.5"}'
        values: 0+1000x25
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="+Inf"}'
        values: 0+1000x25
      - series: 'inferd_core_busy_seconds_total{device="cpu:0",core="0"}'
        values: 0+60x25
      - series: 'inferd_core_busy_seconds_total{device="cpu:0",core="1"}'
        values: 0+45x25
      - series: 'inferd_gpu_busy_seconds_total{device="gpu:0"}'
        values: 0+53x25
      - series: 'process_open_fds{job="inferd"}'
        values: 790x25
      - series: 'process_max_fds{job="inferd"}'
        values: 1000x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: A server that has stopped
    interval: 1m
    input_series:
      - series: 'up{job="inferd"}'
        values: 1x20 0x4
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdDown"}', value: 1}

  - name: A model with no version left
    interval: 1m
    input_series:
      - series: 'inferd_model_ready{model="net",version="1"}'
        values: 1x15 0x9
      - series: 'inferd_model_ready{model="other",version="1"}'
        values: 1x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdModelNotServed"}', value: 1}

  - name: A server that started on an empty folder
    interval: 1m
    input_series:
      - series: 'up{job="inferd",instance="empty"}'
        values: 1x25
      - series: 'up{job="inferd",instance="full"}'
        values: 1x25
      - series: 'inferd_model_ready{instance="full",model="net",version="1"}'
        values: 1x25
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdNoModels",instance="empty"}', value: 1}

  - name: A model that was retired on purpose raises nothing
    interval: 1m
    input_series:
      - series: 'inferd_model_ready{model="net",version="1"}'
        values: 1x17 0 0 0 stale
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: []

  - name: A broken rollout
    interval: 1m
    input_series:
      - series: 'inferd_model_load_failures_total{model="net"}'
        values: 0x20 1x4
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdLoadFailed"}', value: 1}

  - name: Overload
    interval: 1m
    input_series:
      - series: 'inferd_requests_total{model="net",code="200"}'
        values: 0+940x25
      - series: 'inferd_requests_total{model="net",code="503"}'
        values: 0+60x25
      - series: 'inferd_refusals_total{reason="queue_time"}'
        values: 0+60x25
      - series: 'inferd_core_busy_seconds_total{device="cpu:0",core="0"}'
        values: 0+57x25
      - series: 'inferd_gpu_busy_seconds_total{device="gpu:0"}'
        values: 0+57x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdCoresBusy"}', value: 1}
          - {labels: '{alertname="InferdErrors"}', value: 1}
          - {labels: '{alertname="InferdGpuBusy"}', value: 1}
          - {labels: '{alertname="InferdRefusing"}', value: 1}

  - name: A slow tail
    interval: 1m
    input_series:
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="1"}'
        values: 0+980x25
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="2.5"}'
        values: 0+1000x25
      - series: 'inferd_request_duration_seconds_bucket{model="net",le="+Inf"}'
        values: 0+1000x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdSlow"}', value: 1}

  - name: Many open files
    interval: 1m
    input_series:
      - series: 'process_open_fds{job="inferd"}'
        values: 810x25
      - series: 'process_max_fds{job="inferd"}'
        values: 1000x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="InferdFewDescriptors"}', value: 1}
