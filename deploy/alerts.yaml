# Prometheus alert rules for a ferrodex gateway. They expect the scrape job to be named `ferrodex`.
groups:
  - name: ferrodex
    rules:
      - alert: FerrodexDown
        expr: up{job="ferrodex"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The replica {{ $labels.instance }} does not answer."
      - alert: FerrodexDatabaseDown
        expr: ferrodex_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its database. Turns go on from memory, and spend caps are not enforced."
      - alert: FerrodexRecordsLost
        expr: increase(ferrodex_store_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has dropped ledger entries or log rows."
      - alert: FerrodexTurnsFailing
        expr: >
          sum(rate(ferrodex_requests_total{outcome="failed"}[10m])) / sum(rate(ferrodex_requests_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of turns fail. `ferrodex logs --failed` lists them."
      - alert: FerrodexProviderFailing
        expr: >
          sum by (provider) (rate(ferrodex_sends_total{outcome="failed"}[10m]))
          / sum by (provider) (rate(ferrodex_sends_total[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of sends to {{ $labels.provider }} fail. `ferrodex status` says why."
      - alert: FerrodexCacheMissing
        expr: >
          sum(rate(ferrodex_cache_miss_tokens_total[1h])) / sum(rate(ferrodex_tokens_total{kind="input"}[1h])) > 0.3
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of input misses the prompt cache. `ferrodex usage` has the causes."
