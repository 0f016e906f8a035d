# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each rule fires for the sick instance, and none for the well one
    interval: 1m
    input_series:
      - {series: 'up{job="headroom",instance="sick"}', values: 0x90}
      - {series: 'up{job="headroom",instance="well"}', values: 1x90}
      - {series: 'headroom_app_state{instance="sick",app="blog",state="failed"}', values: 1x90}
      - {series: 'headroom_app_state{instance="well",app="blog",state="running"}', values: 1x90}
      - {series: 'headroom_app_restarts_total{instance="sick",app="blog"}', values: 0+1x90}
      - {series: 'headroom_app_restarts_total{instance="well",app="blog"}', values: 0x45 1x44}
      - {series: 'headroom_restarts_total{instance="sick"}', values: 0+1x90}
      - {series: 'headroom_restarts_total{instance="well"}', values: 0x45 1x44}
      - {series: 'headroom_restart_failed{instance="sick"}', values: 1x90}
      - {series: 'headroom_restart_failed{instance="well"}', values: 0x90}
      - {series: 'headroom_shedding{instance="sick"}', values: 1x90}
      - {series: 'headroom_shedding{instance="well"}', values: 0x90}
      - {series: 'headroom_responses_total{instance="sick",class="2xx"}', values: 0+100x90}
      - {series: 'headroom_responses_total{instance="sick",class="5xx"}', values: 0+10x90}
      - {series: 'headroom_responses_total{instance="well",class="2xx"}', values: 0+100x90}
      - {series: 'headroom_responses_total{instance="well",class="5xx"}', values: 0+1x90}
      - {series: 'headroom_certificate_expiry_timestamp_seconds{instance="sick",name="a"}', values: 86400x90}
      - {series: 'headroom_certificate_expiry_timestamp_seconds{instance="well",name="a"}', values: 5000000x90}
    promql_expr_test:
      - expr: count by (instance, alertstate) (ALERTS)
        eval_time: 80m
        exp_samples: [{labels: '{instance="sick",alertstate="firing"}', value: 8}]
