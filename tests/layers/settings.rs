//! Settings that are refused, and extreme ones that are not.

use std::time::Duration;

use tokio::time::{advance, sleep, timeout};
use tower_miss_guard::set::Bloom;
use tower_miss_guard::{
    Alarm, BoxError, Filter, KeySink, Keyspace, KeyspaceBuilder, NewKeys, Source,
};

use crate::support::app::{all_answer, filter_of, users};
use crate::support::table::Table;
use crate::support::time::{ms, secs};

async fn scan(mut sink: KeySink<u64>) -> Result<(), BoxError> {
    sink.push(&1).await;
    sink.push(&2).await;
    Ok(())
}

fn scanned() -> Filter<u64> {
    Filter::bloom(scan, NewKeys::Announced)
}

#[track_caller]
fn refused(setting: &str, builder: KeyspaceBuilder<u64>) {
    let error = builder.start().expect_err(setting);
    assert_eq!(error.setting(), setting);
    assert!(error.to_string().starts_with(&format!("invalid `{setting}`: ")), "{error}");
}

#[tokio::test]
async fn a_bad_keyspace_setting_is_refused_by_name() {
    for name in ["", "two words", "a:b", "{a}", "ü", "a\n", &"x".repeat(65)] {
        refused("name", Keyspace::builder(name));
    }
    for share in [-0.1, 1.0, f64::NAN, f64::INFINITY] {
        refused("jitter", users().jitter(share));
    }
    for timeout in [secs(0), ms(49), ms(10_001), Duration::MAX] {
        refused("feed_timeout", users().feed_timeout(timeout));
    }
    for ratio in [0.0, -1.0, 1.1, f64::NAN] {
        refused("alarm", users().alarm(Alarm::at(ratio)));
        refused("alarm", users().alarm(Alarm::at(0.5).clear_below(ratio)));
    }
    refused("negative_ttl", users().negative_ttl(secs(0)));
    refused("negative_max_bytes", users().negative_max_bytes(0));
    refused("negative_max_bytes", users().negative_max_bytes(64 * 1024 - 1));
    refused("max_wait", users().max_wait(secs(0)));
    refused("window", users().window(ms(999)));
}

#[tokio::test]
async fn a_bad_filter_setting_is_refused_by_name() {
    for rate in [0.0, -0.1, 1.0, 1e-13, f64::NAN] {
        refused("false_positive_rate", users().filter(scanned().false_positive_rate(rate)));
    }
    for (time, zone) in [("25:00", "UTC"), ("soon", "UTC"), ("04:00", "Europe/Nowhere")] {
        refused("rebuild_daily_at", users().filter(scanned().rebuild_daily_at(time, zone)));
    }
    let custom = Filter::custom(Bloom::new(0.01).unwrap(), scan, NewKeys::Announced);
    let snapshot_only = || Filter::bloom(Source::snapshot_only(), NewKeys::Announced);
    for (setting, filter) in [
        ("false_positive_rate", custom.false_positive_rate(0.01)),
        ("rebuild_every", scanned().rebuild_every(secs(0))),
        ("max_age", scanned().max_age(secs(0))),
        ("stall_timeout", scanned().stall_timeout(secs(0))),
        ("snapshot", filter_of([1]).snapshot("users.filter")),
        ("snapshot", snapshot_only()),
        ("snapshot", scanned().snapshot("")),
        ("feed", snapshot_only().snapshot("users.filter")),
        ("filter", filter_of([1]).rebuild_every(secs(60))),
    ] {
        refused(setting, users().filter(filter));
    }
}

#[test]
fn starting_without_a_runtime_or_its_timers_is_refused() {
    refused("runtime", users());
    let without_timers = tokio::runtime::Builder::new_current_thread().build().unwrap();
    without_timers.block_on(async { refused("runtime", users()) });
}

/// Takes a keyspace through every path that does arithmetic on its settings.
async fn serves_and_rebuilds(builder: KeyspaceBuilder<u64>) {
    let (users, table) = (builder.start().unwrap(), Table::with([1]).with_lookup_time(ms(10)));
    let find = table.behind(&users);
    let rebuild = async || timeout(secs(60), users.rebuild()).await.expect("no scan").unwrap();
    rebuild().await;
    all_answer(find.begin_many(2, 3).await, None).await;
    for id in [2, 3] {
        table.insert(id);
        users.created(&id).await.unwrap();
        assert!(find.finds(id).await);
    }
    users.clear().await.unwrap();
    advance(secs(400 * 24 * 3600)).await;
    sleep(secs(3)).await;
    rebuild().await;
    assert!(find.finds(1).await && !find.finds(4).await);
    assert_eq!(users.report().total.calls, 7);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_work() {
    let logs = crate::support::Logs::capture();
    for long in [secs(u32::MAX.into()), Duration::from_nanos(u64::MAX), Duration::MAX] {
        let filter = scanned().rebuild_every(long).max_age(long).stall_timeout(long);
        let builder = Keyspace::builder("x".repeat(64))
            .filter(filter.check_one_in(u64::MAX).false_positive_rate(1_f64.next_down()))
            .negative_ttl(long)
            .jitter(1_f64.next_down())
            .negative_max_bytes(u64::MAX)
            .max_wait(long)
            .max_stagger(long)
            .window(long)
            .alarm(Alarm::at(1.0).min_lookups(u64::MAX));
        serves_and_rebuilds(builder).await;
    }
    assert_eq!(logs.lines_with("WARN"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn the_longest_hold_off_lasts_for_ever() {
    let (users, table) = (users().hold_off(Duration::MAX).start().unwrap(), Table::default());
    let find = table.behind(&users);
    users.created(&7).await.unwrap();
    advance(secs(400 * 24 * 3600)).await;
    assert!(!find.finds(7).await && !find.finds(7).await);
    assert_eq!(table.lookups(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_smallest_settings_work() {
    let short = Duration::from_nanos(1);
    let builder = Keyspace::builder("x")
        .filter(scanned().max_age(short).expected_keys(0).false_positive_rate(1e-12))
        .negative_ttl(short)
        .jitter(0.0)
        .negative_max_bytes(64 * 1024)
        .hold_off(short)
        .max_wait(short)
        .window(secs(1))
        .alarm(Alarm::at(f64::MIN_POSITIVE).min_lookups(0));
    serves_and_rebuilds(builder).await;
}
