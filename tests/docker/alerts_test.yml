# For `promtool test rules`: a well server sets off no alert, and a sick one sets off each.
rule_files:
  - ../../docker/prometheus/alerts.yml

tests:
  - name: well
    interval: 1m
    input_series:
      - { series: 'up{job="tercet"}', values: 1x20 }
      - { series: tercet_engine_up, values: 1x10 0 1x8 }
      - { series: tercet_engine_restarts_total, values: 1x20 }
      - { series: tercet_requests_total, values: 0+1000x20 }
      - { series: tercet_requests_failed_total, values: 0+1x20 }
      - { series: tercet_requests_rejected_total, values: 9x20 }
      - { series: tercet_preemptions_total, values: 0+10x20 }
      - { series: 'tercet_queue_seconds_bucket{le="5"}', values: 0+990x20 }
      - { series: 'tercet_queue_seconds_bucket{le="10"}', values: 0+1000x20 }
      - { series: 'tercet_queue_seconds_bucket{le="+Inf"}', values: 0+1000x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: sick
    interval: 1m
    input_series:
      - { series: 'up{job="tercet"}', values: 0x20 }
      - { series: tercet_engine_up, values: 0x20 }
      - { series: tercet_engine_restarts_total, values: 0x10 1x9 }
      - { series: tercet_requests_total, values: 0+1000x20 }
      - { series: tercet_requests_failed_total, values: 0+20x20 }
      - { series: tercet_requests_rejected_total, values: 0+5x20 }
      - { series: tercet_preemptions_total, values: 0+200x20 }
      - { series: 'tercet_queue_seconds_bucket{le="5"}', values: 0+900x20 }
      - { series: 'tercet_queue_seconds_bucket{le="10"}', values: 0+1000x20 }
      - { series: 'tercet_queue_seconds_bucket{le="+Inf"}', values: 0+1000x20 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 7 }]
