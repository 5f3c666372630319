# For `promtool test rules`: FilterHidRecords fires for each wrong rejection, and then ends.
rule_files:
  - ../../docs/alerts.yml
tests:
  - interval: 1m
    input_series:
      # Each of these has a new wrong rejection at minute 40.
      - series: miss_guard_filter_wrong_rejections_total{keyspace="between_scrapes"}
        values: 0+0x39 1+0x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="before_first_scrape"}
        values: _x40 1+0x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="while_scrapes_failed"}
        values: 0+0x9 _x30 1+0x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="again_after_restart"}
        values: 1+0x80
      - series: miss_guard_calls_total{keyspace="again_after_restart", outcome="rejected"}
        values: 0+100x39 5+100x40
      # These have none. The first has read one deleted row from a cache.
      - series: miss_guard_confirm_disagreements_total{keyspace="one_disagreement"}
        values: 0+0x39 1+0x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="one_disagreement"}
        values: 0+0x80
      - series: miss_guard_filter_wrong_rejections_total{keyspace="clean_restart"}
        values: 1+0x39 0+0x40
      - series: miss_guard_calls_total{keyspace="clean_restart", outcome="rejected"}
        values: 0+100x39 5+100x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="clean_start"}
        values: _x40 0+0x40
      - series: miss_guard_filter_wrong_rejections_total{keyspace="old_count_after_failed_scrapes"}
        values: 1+0x19 _x20 1+0x40
    promql_expr_test:
      - expr: count by (keyspace) (max_over_time(ALERTS{alertname="FilterHidRecords"}[20m]))
        eval_time: 45m
        exp_samples:
          - { labels: '{keyspace="between_scrapes"}', value: 1 }
          - { labels: '{keyspace="before_first_scrape"}', value: 1 }
          - { labels: '{keyspace="while_scrapes_failed"}', value: 1 }
          - { labels: '{keyspace="again_after_restart"}', value: 1 }
    alert_rule_test:
      - alertname: FilterHidRecords
        eval_time: 60m
        exp_alerts: []
