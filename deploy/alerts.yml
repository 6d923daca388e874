groups:
  - name: speechgate
    rules:
      - alert: SpeechgateDown
        expr: up{job="speechgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: SpeechgateUnhealthy
        expr: speechgate_healthy == 0
        labels: {severity: critical}
        annotations:
          summary: "An engine has hung or CUDA has failed on {{ $labels.instance }}; restart it"

      - alert: SpeechgateFailing
        expr: |
          sum by (operation) (rate(speechgate_requests_total{outcome="error"}[5m]))
            / sum by (operation) (rate(speechgate_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of {{ $labels.operation }} requests fail"

      - alert: SpeechgateOverloaded
        expr: |
          sum(rate(speechgate_requests_total{outcome="overloaded"}[5m]))
            / sum(rate(speechgate_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests get a 429; add capacity

      - alert: SpeechgateSpeechStartsLate
        expr: |
          histogram_quantile(0.95, sum by (le, model)
            (rate(speechgate_first_output_seconds_bucket{operation="speech"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One listener in twenty waits over 2.5 s for {{ $labels.model }}"

      - alert: SpeechgateSlowerThanRealTime
        expr: |
          histogram_quantile(0.5, sum by (le, operation, model)
            (rate(speechgate_real_time_factor_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} takes longer than the audio lasts"

      - alert: SpeechgateLosingMlflowFigures
        expr: increase(speechgate_mlflow_dropped_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "MLflow is not taking the figures of {{ $labels.instance }}"
