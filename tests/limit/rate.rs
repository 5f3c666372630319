//! `misses_per_second`, for an origin with a quota or a bill.

use std::time::Duration;

use tower_miss_guard::http::{UrlPath, by_url};
use tower_miss_guard::{Keyspace, KeyspaceBuilder};

use crate::support::origin::{Origin, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{App, Call, Entry, FLOODER, Log, POPULAR, REGULARS};

const ALLOWED: u32 = 30;

fn capped() -> KeyspaceBuilder<UrlPath> {
    Keyspace::urls().misses_per_second(ALLOWED)
}

/// Of the calls in the group `flood`, those that reached the handler between 5 s and 15 s.
fn misses_per_second(log: &Log) -> f64 {
    let is_counted = |time: Duration| (secs(5)..secs(15)).contains(&time);
    log.group("flood").count(|entry| entry.reached_handler.is_some_and(is_counted)) as f64 / 10.0
}

#[tokio::test(start_paused = true)]
async fn misses_per_second_keeps_a_flood_from_using_up_a_quota() {
    let served = async |urls: KeyspaceBuilder<UrlPath>| {
        let plan: Plan = Plan { quota_per_minute: Some(3000), ..Plan::elastic(ms(40)) };
        let app: App = App::protect(urls, by_url(), Origin::new(plan));
        app.regulars(50.0, secs(0)..secs(30));
        app.arrivals(300.0, secs(5)..secs(30), |number, _| Call::missing(number).from(FLOODER));
        app.finish().await.group(REGULARS).sent_since(secs(5)).served_within(secs(1))
    };
    let with_cap: f64 = served(capped()).await;
    let without: f64 = served(Keyspace::urls()).await;
    assert!(with_cap >= 99.0 && without < 60.0, "{with_cap}%, and {without}% with no cap");
}

#[tokio::test(start_paused = true)]
async fn asking_for_robots_txt_three_times_for_each_miss_buys_no_more_misses() {
    let run = async |urls: KeyspaceBuilder<UrlPath>| {
        let app: App = App::protect(urls, by_url(), Origin::new(Plan::elastic(ms(40))));
        app.arrivals(600.0, secs(0)..secs(15), |_, _| {
            Call::get(POPULAR.end).size(0.0).from(FLOODER).group("robots.txt")
        });
        app.arrivals(200.0, secs(1)..secs(15), |number, _| {
            Call::missing(number).from(FLOODER).group("flood")
        });
        app.finish().await
    };
    let log: Log = run(capped()).await;
    let rate: f64 = misses_per_second(&log);
    assert!((rate - f64::from(ALLOWED)).abs() <= 3.0, "{rate} a second");
    assert_eq!(log.group("robots.txt").longest_held(), Duration::ZERO);
    assert!(misses_per_second(&run(Keyspace::urls()).await) > 150.0);
}

#[tokio::test(start_paused = true)]
async fn misses_per_second_holds_although_misses_are_too_quick_to_keep_storage_busy() {
    for addresses in [1, 1_000_000] {
        let app: App = App::protect(capped(), by_url(), Origin::new(Plan::elastic(ms(1))));
        app.regulars(50.0, secs(0)..secs(15));
        app.arrivals(200.0, secs(3)..secs(15), move |number, rng| {
            Call::missing(number).from(FLOODER + rng.u64(..addresses)).group("flood")
        });
        let log: Log = app.finish().await;
        let rate: f64 = misses_per_second(&log);
        assert!((20.0..=33.0).contains(&rate), "{addresses} addresses: {rate} a second");
        assert!(log.group("flood").count(Entry::is_refused) > 1000, "{addresses} addresses");
        let served: f64 = log.group(REGULARS).served_within(ms(260));
        assert!(served >= 99.0, "{addresses} addresses: {served}% of regulars' requests");
    }
}

#[tokio::test]
async fn a_rate_that_cannot_hold_is_refused_by_name() {
    for refused in [
        Keyspace::urls().misses_per_second(0),
        Keyspace::urls().misses_per_second(f64::NAN),
        capped().without_miss_limit(),
    ] {
        assert_eq!(refused.start().unwrap_err().setting(), "misses_per_second");
    }
}
