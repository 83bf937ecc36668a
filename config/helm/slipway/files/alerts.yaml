# Prometheus alert rules. They take the launchers of one scrape job for one site.
groups:
  - name: slipway
    rules:
      - alert: SlipwayDown
        expr: up == 0 and on (job, instance) last_over_time(slipway_build_info[7d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The launcher at {{ $labels.instance }} does not answer"
      - alert: SlipwayGone
        expr: max by (job) (last_over_time(slipway_build_info[1d])) unless max by (job) (up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No launcher is left in job {{ $labels.job }}"
      - alert: SlipwayZooKeeperUnreachable
        expr: slipway_zookeeper_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The launcher at {{ $labels.instance }} cannot reach ZooKeeper"
      - alert: SlipwayProviderDown
        expr: max by (job, provider) (slipway_provider_up) == 0 unless on (job, provider) slipway_drained{pool=""}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The backend of {{ $labels.provider }} is unreachable, and its requests fail after outage-timeout"
      - alert: SlipwayLaunchesFailing
        expr: max by (job, provider, pool, cause) (slipway_breakers_open{cause!="no-room"}) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }}/{{ $labels.pool }} has an open circuit breaker: {{ $labels.cause }}"
      - alert: SlipwayRequestsFailing
        expr: sum by (job, label) (increase(slipway_label_failures_total[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Jobs with label {{ $labels.label }} end in NODE_FAILURE; `slipway explain` says why"
      - alert: SlipwayRequestsWaiting
        expr: max by (job, label) (slipway_oldest_request_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A request for {{ $labels.label }} has waited {{ $value | humanizeDuration }}"
      - alert: SlipwayReloadRefused
        expr: slipway_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The configuration of the launcher at {{ $labels.instance }} is not in force; /health says why"
      - alert: SlipwayDrainForgotten
        expr: max by (job, provider, pool, host) (slipway_drained) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "A drain has lasted a day; `slipway drain` lists it"
      - alert: SlipwayStaticHostDown
        expr: max by (job, provider, host) (slipway_static_host_up) == 0 unless on (job, host) slipway_drained
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Host {{ $labels.host }} of {{ $labels.provider }} fails its check"
      - alert: SlipwayBackendQuotaFull
        expr: max by (job, provider, resource) (slipway_backend_used / (slipway_backend_limit > 0)) > 0.95
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} has used nearly all of its quota of {{ $labels.resource }} for an hour"
      - alert: SlipwayCertificateExpiring
        expr: slipway_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} of the launcher at {{ $labels.instance }} expires within two weeks"
      - alert: SlipwayResourcesLeft
        expr: max by (job, provider) (slipway_stuck_resources > 0 or slipway_unclaimed_resources) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} has stuck or unclaimed resources; `slipway leaks` lists them"
      - alert: SlipwayHistoryUnwritable
        expr: slipway_history_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The launcher at {{ $labels.instance }} cannot write its history; its log says why"
