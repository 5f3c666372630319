//! The estimate of how many misses a negative cache would answer.

use std::time::Duration;

use tower_miss_guard::Alarm;
use tower_miss_guard::report::Advice;

use crate::fixture::{MISSING, Users, seconds, users};

#[tokio::test(start_paused = true)]
async fn there_is_none_until_fifty_lookups_have_missed() {
    let mut users = Users::counted(users());
    users.repeat(0, 500).await;
    users.repeat(MISSING, 49).await;
    assert_eq!(users.report().missing.advice, Advice::TooFewMisses);

    users.ask([MISSING]).await;
    let advice = users.report().missing.advice;
    assert_eq!(advice, Advice::NegativeCache { absorbs: 0.98 });
    assert!(advice.to_string().contains("a negative cache would absorb about 98%"), "{advice}");
}

#[tokio::test(start_paused = true)]
async fn keys_that_do_not_repeat_call_for_a_filter() {
    let mut users = Users::counted(users());
    users.ask_new_missing(150).await;
    users.repeat(MISSING, 51).await;
    let advice = users.report().missing.advice;
    assert!(matches!(advice, Advice::Filter { .. }), "{advice}");
    assert!(advice.to_string().contains("a filter is needed"), "{advice}");
    assert!(advice.to_string().contains("only about 25%"), "{advice}");
}

#[tokio::test(start_paused = true)]
async fn a_repeat_counts_only_within_the_configured_lifetime() {
    for (ttl, expected) in [(60, 0.0), (300, 2.0 / 3.0)] {
        let settings =
            users().negative_ttl(Duration::from_secs(ttl)).window(Duration::from_secs(600));
        let mut users = Users::counted(settings.alarm(Alarm::at(1.0).min_lookups(u64::MAX)));
        for _ in 0..3 {
            users.ask(MISSING..MISSING + 100).await;
            seconds(90).await;
        }
        assert_eq!(users.report().missing.repeat_share, expected, "{ttl} s");
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_change_in_the_traffic() {
    let mut users = Users::counted(users());
    users.ask_new_missing(30_000).await;
    assert!(matches!(users.report().missing.advice, Advice::Filter { .. }));

    for _ in 0..200 {
        seconds(1).await;
        users.ask(MISSING..MISSING + 20).await;
    }
    let missing = users.report().missing;
    // By now an entry lives 12 to 20 s.
    assert!(missing.repeat_share > 0.92 && missing.distinct <= 21, "{missing:?}");
}

/// Sends the same misses to `HitRateLayer` alone and to a real negative cache.
async fn assert_estimate_is_close(
    duration: u64,
    per_second: u64,
    mut key: impl FnMut(u64, &mut fastrand::Rng) -> u64,
) {
    let (mut counted, mut cached) = (Users::counted(users()), Users::protected(users()));
    let mut random = fastrand::Rng::with_seed(7);
    let mut history = vec![cached.report().total];
    for second in 0..duration {
        let keys = (0..per_second).map(|nth| MISSING + key(second * per_second + nth, &mut random));
        let keys: Vec<_> = keys.collect();
        counted.ask(keys.clone()).await;
        cached.ask(keys).await;
        history.push(cached.report().total);
        seconds(1).await;
    }

    let estimate = counted.report().missing;
    let (from, to) =
        (history[(duration - estimate.lookups / per_second) as usize], history[duration as usize]);
    let achieved = (to.negative_hits - from.negative_hits) as f64 / (to.calls - from.calls) as f64;
    let estimate = estimate.repeat_share;
    assert!((estimate - achieved).abs() < 0.07, "estimated {estimate}, achieved {achieved}");
}

#[tokio::test(start_paused = true)]
async fn the_estimate_holds_for_keys_that_come_about_once_a_lifetime() {
    assert_estimate_is_close(300, 5, |_, random| random.u64(..300)).await;
}

#[tokio::test(start_paused = true)]
async fn the_estimate_holds_for_keys_that_are_retried_once_after_a_while() {
    let retried = |nth: u64, _: &mut _| if nth.is_multiple_of(2) { nth + 200 } else { nth - 1 };
    assert_estimate_is_close(300, 4, retried).await;
}

#[tokio::test(start_paused = true)]
async fn the_estimate_holds_for_one_hot_key_among_more_new_ones_than_can_be_tracked() {
    assert_estimate_is_close(20, 2000, |nth, random| if random.f64() < 0.4 { 0 } else { nth })
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_estimate_holds_for_more_repeating_keys_than_can_be_tracked() {
    assert_estimate_is_close(130, 400, |_, random| random.u64(..20_000)).await;
}
