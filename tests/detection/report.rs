use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use tower_miss_guard::{Filter, KeySink, Mode, NewKeys, PassReason, Source};

use crate::fixture::{MISSING, STORED, Users, exact_filter, seconds, users};
use crate::support::Logs;

#[tokio::test(start_paused = true)]
async fn it_serialises_with_stable_names() {
    let mut users = Users::protected(users().filter(exact_filter()).mode(Mode::Off));
    users.repeat(MISSING, 2).await;
    users.keyspace.set_mode(Mode::Enforce);
    users.repeat(MISSING, 98).await;
    seconds(2).await;

    let report = serde_json::to_value(users.report()).unwrap();
    let counts = json!({
        "calls": 100, "rejected": 98, "negative_hits": 0, "coalesced": 0, "cache_hits": 0,
        "storage_hits": 0, "empty_hits": 2, "refused": 0, "errors": 0, "cancelled": 0, "other": 0,
        "hit_rate": 0.0, "cache_hit_rate": 0.0, "empty_hit_ratio": 0.02, "absorbed_share": 0.98,
    });
    let missing = json!({
        "lookups": 100, "distinct": 1, "repeat_share": 0.99,
        "top": [{ "key": "1000000", "lookups": 100 }], "callers": [], "routes": [],
        "requests": 100, "declined": 0,
        "top_caller_stands_out": false, "top_caller_looks_like_proxy": false,
        "advice": { "remedy": "nothing_needed" },
    });
    for (place, expected) in [
        ("/keyspace", json!("users")),
        ("/total", counts.clone()),
        ("/window", counts.clone()),
        ("/recent", counts),
        ("/recent_seconds", json!(2.0)),
        ("/alarm", json!("absorbing")),
        ("/missing", missing),
        ("/negative_cache/stored", json!(0)),
        ("/mode", json!("enforce")),
        ("/limit/refused", json!(0)),
        ("/filter/mode", json!("enforce")),
        ("/filter/rejecting", json!(true)),
        ("/filter/passed", json!({ "off": 2 })),
        ("/feed", json!(null)),
    ] {
        assert_eq!(report.pointer(place), Some(&expected), "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_filter_from_its_first_scan_to_a_failed_one() {
    let failing = Arc::new(AtomicBool::new(false));
    let fails = failing.clone();
    let slow_scan = move |mut sink: KeySink<u64>| {
        let fails = fails.load(Relaxed);
        async move {
            for id in 0..STORED {
                sink.push(&id).await;
            }
            seconds(10).await;
            if fails { Err("connection lost") } else { Ok(()) }
        }
    };
    let mut users = Users::protected(users().filter(Filter::bloom(slow_scan, NewKeys::Announced)));
    users.ask([0]).await;
    seconds(1).await;
    let filter = users.report().filter.unwrap();
    assert_eq!((filter.rejecting, filter.not_ready), (false, Some(PassReason::NotLoaded)));
    assert_eq!((filter.scan_progress, filter.age_seconds), (Some(STORED), None));
    assert_eq!(filter.passed, BTreeMap::from([(PassReason::NotLoaded, 1)]));

    users.keyspace.ready().await;
    users.keyspace.created(&STORED).await.unwrap();
    seconds(5).await;
    let filter = users.report().filter.unwrap();
    assert_eq!((filter.rejecting, filter.not_ready, filter.scan_progress), (true, None, None));
    assert_eq!((filter.keys, filter.recent_keys, filter.rebuilds), (STORED, 1, 1));
    assert!(filter.bytes > STORED);
    let times = [filter.age_seconds, filter.last_rebuild_seconds, filter.last_rebuild_seconds_ago];
    assert_eq!(times.map(|time| time.unwrap().round()), [15.0, 10.0, 5.0]);

    failing.store(true, Relaxed);
    users.keyspace.rebuild().await.unwrap_err();
    let filter = users.report().filter.unwrap();
    assert_eq!((filter.rejecting, filter.failed_rebuilds), (true, 1));
    assert!(filter.rebuild_error.unwrap().contains("connection lost"));
}

fn filter_of(ids: impl IntoIterator<Item = u64>) -> Filter<u64> {
    Filter::bloom(Source::keys(ids), NewKeys::Announced).false_positive_rate(1e-9)
}

#[tokio::test(start_paused = true)]
async fn missing_keys_that_get_past_the_filter_are_its_observed_false_positives() {
    let deleted = MISSING..MISSING + 5;
    let mut users = Users::protected(users().filter(filter_of((0..STORED).chain(deleted))));
    users.ask((0..50).chain(MISSING..MISSING + 100)).await;
    assert_eq!(users.report().filter.unwrap().observed_false_positive_rate, 0.05);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_rejection_is_counted_and_its_key_is_logged_only_on_request() {
    for (settings, lines_with_key) in [(users(), 0), (users().log_keys(), 1)] {
        let logs = Logs::capture();
        let mut users = Users::protected(settings.filter(filter_of(0..10)).mode(Mode::Shadow));
        users.ask([MISSING, 777]).await;
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;

        let filter = users.report().filter.unwrap();
        assert_eq!((filter.shadowed, filter.wrong_rejections), (2, 1));
        assert_eq!(logs.lines_with("lacked a key that exists"), 1);
        assert_eq!(logs.lines_with("\"777\""), lines_with_key, "{}", logs.text());
        assert_eq!(logs.lines_with("key="), lines_with_key, "{}", logs.text());
    }
}
