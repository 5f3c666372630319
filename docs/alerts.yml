# Prometheus alert rules for tower-miss-guard. operations.md says what to do about each.
groups:
  - name: tower-miss-guard
    rules:
      # The alarm follows a flood within seconds. The range bridges the pauses of one that comes in waves.
      - alert: MissingKeysHitStorage
        expr: max_over_time(miss_guard_alarm{state="storage_hit"}[1m]) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: lookups of missing keys are reaching storage"

      - alert: MissingKeyFloodAbsorbed
        expr: max_over_time(miss_guard_alarm{state="absorbing"}[1m]) == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.keyspace }}: the guards are absorbing a flood of missing keys"

      # This state takes the place of `storage_hit`, as when a flood has brought storage down.
      - alert: GuardedRequestsFailing
        expr: miss_guard_alarm{state="failing"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: most requests fail or are given up"

      # Only callers who mostly miss are refused.
      - alert: MissLimitRefusing
        expr: increase(miss_guard_limit_refused_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: the miss limit is refusing requests"

      # It also fires for a flood that is only slowed, and never refused.
      - alert: MissLimitWaitsLong
        expr: |
          rate(miss_guard_wait_seconds_sum{on="limit"}[2m])
            / rate(miss_guard_wait_seconds_count{on="limit"}[2m]) > 0.5
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.keyspace }}: callers who mostly miss wait long for a place"

      # Only some rejections are checked, so one that is caught stands for many. With a confirm query
      # the count rises from the second key in 10 minutes, since one may be a deleted row in a cache.
      # `increase` misses a count that is already there at the first scrape. The second part finds
      # it in a new series or after failed scrapes. The third finds it after a restart, which shows
      # as a fall in the count of calls.
      - alert: FilterHidRecords
        expr: |
          increase(miss_guard_filter_wrong_rejections_total[15m]) > 0
          or (
            miss_guard_filter_wrong_rejections_total > 0
            unless miss_guard_filter_wrong_rejections_total
              == last_over_time(miss_guard_filter_wrong_rejections_total[1d] offset 15m)
          )
          or (
            miss_guard_filter_wrong_rejections_total > 0
            and ignoring (outcome) resets(miss_guard_calls_total[15m]) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.keyspace }}: the handler found records that the guard would have called missing"

      # Set `for` above the time that a scan takes.
      - alert: FilterNotReady
        expr: miss_guard_filter_ready == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: the filter is out of use"

      # Retries are at most 10 minutes apart, so a single failure has left the range before `for` ends.
      - alert: FilterRebuildsFailing
        expr: increase(miss_guard_filter_failed_rebuilds_total[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: scans for the filter keep failing"

      - alert: ConfirmQueryUnavailable
        expr: miss_guard_confirm_available == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: the confirm query fails or is paused, so only the miss limit protects storage"

      # A flood alone makes requests wait 10 to 20 ms. Raise the limit if you lower `confirms_per_second`.
      - alert: ConfirmWaitsLong
        expr: miss_guard_confirm_wait_seconds > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: requests wait long for the confirm query"

      - alert: ChangeFeedBehind
        expr: miss_guard_feed_caught_up == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.keyspace }}: this instance cannot keep up with the change feed"
