# For a scrape job named "headroom" on the admin address.
groups:
  - name: headroom
    rules:
      - alert: HeadroomDown
        expr: up{job="headroom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Headroom does not answer."}

      - alert: HeadroomAppFailing
        # A failing app is tried again and again, so it is seen in other states between.
        expr: count_over_time(headroom_app_state{state="failed"}[5m]) > 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.app }} cannot start; the log says why."}

      - alert: HeadroomAppRecycledOften
        expr: increase(headroom_app_restarts_total[1h]) > 6
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.app }} restarts more than six times an hour; see headroom room --last."}

      - alert: HeadroomRestartsOften
        expr: increase(headroom_restarts_total[1h]) > 6
        labels: {severity: warning}
        annotations: {summary: "Headroom restarts more than six times an hour; see headroom room --last."}

      - alert: HeadroomReloadFailed
        expr: headroom_restart_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The last reload or restart failed, and the old settings are still in force."}

      - alert: HeadroomShortOfMemory
        expr: avg_over_time(headroom_shedding[10m]) > 0.1
        labels: {severity: warning}
        annotations: {summary: "Requests get 503 for lack of memory; raise the cap or add an instance."}

      - alert: HeadroomServerErrors
        expr: >
          sum without (class) (rate(headroom_responses_total{class="5xx"}[5m]))
          / sum without (class) (rate(headroom_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "More than 5% of responses are server errors."}

      - alert: HeadroomCertificateExpiring
        expr: headroom_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The certificate for {{ $labels.name }} is missing or expires within two weeks."}
