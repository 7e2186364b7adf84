groups:
  - name: tercet
    rules:
      - alert: TercetDown
        expr: up{job="tercet"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's key."

      - alert: TercetEngineDown
        expr: tercet_engine_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The engine of {{ $labels.instance }} has not come back. The server's log says why."

      - alert: TercetEngineRestarted
        expr: max by (instance) (increase(tercet_engine_restarts_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The engine of {{ $labels.instance }} crashed or stalled in the last 15 minutes."

      - alert: TercetRequestsFailing
        expr: rate(tercet_requests_failed_total[5m]) / rate(tercet_requests_total[5m]) > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Over 1% of the requests to {{ $labels.model }} end in a server error."

      - alert: TercetRefusingRequests
        expr: rate(tercet_requests_rejected_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} turns requests away. Add a replica."

      - alert: TercetSlowQueue
        expr: histogram_quantile(0.95, rate(tercet_queue_seconds_bucket[5m])) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One request in twenty waits over 5 s for {{ $labels.model }}."

      - alert: TercetShortOfKvMemory
        expr: rate(tercet_preemptions_total[5m]) / rate(tercet_requests_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} often computes requests twice. Raise --kv-memory or lower --max-running."
