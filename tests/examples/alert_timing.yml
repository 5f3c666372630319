# For `promtool test rules`: the rules as shipped, with their `for`.
rule_files:
  - ../../docs/alerts.yml
tests:
  - interval: 1m
    input_series:
      - series: miss_guard_alarm{keyspace="brief", state="storage_hit"}
        values: 0 1 1 0+0x60
      - series: miss_guard_alarm{keyspace="lasting", state="storage_hit"}
        values: 1+0x60
      - series: miss_guard_alarm{keyspace="brief", state="absorbing"}
        values: 1+0x10 0+0x50
      - series: miss_guard_alarm{keyspace="lasting", state="absorbing"}
        values: 1+0x60
      - series: miss_guard_alarm{keyspace="brief", state="failing"}
        values: 0 1 1 0+0x60
      - series: miss_guard_alarm{keyspace="lasting", state="failing"}
        values: 1+0x60
      - series: miss_guard_limit_refused_total{keyspace="brief"}
        values: 0 500 1000+0x60
      - series: miss_guard_limit_refused_total{keyspace="lasting"}
        values: 0+500x60
      - series: miss_guard_wait_seconds_count{keyspace="brief", on="limit"}
        values: 0+100x60
      - series: miss_guard_wait_seconds_sum{keyspace="brief", on="limit"}
        values: 0+400x5 2005+5x55
      - series: miss_guard_wait_seconds_count{keyspace="brief", on="confirm"}
        values: 0+100x60
      - series: miss_guard_wait_seconds_sum{keyspace="brief", on="confirm"}
        values: 0+100x60
      - series: miss_guard_wait_seconds_count{keyspace="lasting", on="limit"}
        values: 0+100x60
      - series: miss_guard_wait_seconds_sum{keyspace="lasting", on="limit"}
        values: 0+100x60
      - series: miss_guard_filter_ready{keyspace="brief"}
        values: 0+0x10 1+0x50
      - series: miss_guard_filter_ready{keyspace="lasting"}
        values: 0+0x60
      - series: miss_guard_filter_failed_rebuilds_total{keyspace="brief"}
        values: 0 1 2+0x60
      - series: miss_guard_filter_failed_rebuilds_total{keyspace="lasting"}
        values: 0 1+0x9 2+0x9 3+0x9 4+0x9 5+0x9 6+0x9
      - series: miss_guard_confirm_available{keyspace="brief"}
        values: 1 0 0 1+0x60
      - series: miss_guard_confirm_available{keyspace="lasting"}
        values: 0+0x60
      - series: miss_guard_confirm_wait_seconds{keyspace="brief"}
        values: 0.01 2+0x3 0.05+0x60
      - series: miss_guard_confirm_wait_seconds{keyspace="lasting"}
        values: 0.3+0x60
      - series: miss_guard_feed_caught_up{keyspace="brief"}
        values: 1 0 1+0x60
      - series: miss_guard_feed_caught_up{keyspace="lasting"}
        values: 0+0x60
    promql_expr_test:
      - expr: count by (keyspace) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 55m
        exp_samples:
          - labels: '{keyspace="lasting"}'
            value: 10
