# Prometheus alert rules for tower-miss-guard. operations.md says what to do about each.
groups:
  - name: tower-miss-guard
    rules:
      - alert: MissingKeysHitStorage
        expr: miss_guard_alarm{state="storage_hit"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: lookups of missing keys are reaching storage"

      - alert: MissingKeyFloodAbsorbed
        expr: miss_guard_alarm{state="absorbing"} == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.keyspace }}: the guards are absorbing a flood of missing keys"

      # Only one rejection in 1,000 is checked, so one that is caught stands for many.
      - alert: FilterHidRecords
        expr: increase(miss_guard_filter_wrong_rejections_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.keyspace }}: the filter lacked a key that exists"

      # Set `for` above the time that a scan takes.
      - alert: FilterNotReady
        expr: miss_guard_filter_ready == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: the filter is letting every key through"

      # Retries are at most 10 minutes apart, so a single failure has left the range before `for` ends.
      - alert: FilterRebuildsFailing
        expr: increase(miss_guard_filter_failed_rebuilds_total[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: scans for the filter keep failing"

      - alert: ChangeFeedBehind
        expr: miss_guard_feed_lease_held == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: this instance cannot keep up with the change feed"
