use std::convert::Infallible;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use http::StatusCode;
use http::header::AUTHORIZATION;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::report::MissingKeys;
use tower_miss_guard::{HitRateLayer, Keyspace, plain};

use crate::fixture::{MISSING, Users, exact_filter, seconds, users};
use crate::support::Logs;
use crate::support::site::Site;

fn top(missing: &MissingKeys) -> Vec<(&str, u64)> {
    missing.top.iter().map(|row| (&*row.key, row.lookups)).collect()
}

/// The report after each of these keys was missing, on a thread for each list.
fn after_missing(threads: Vec<Vec<Vec<u8>>>) -> MissingKeys {
    let keyspace = Keyspace::<Vec<u8>>::builder("names").start().unwrap();
    let nothing = service_fn(async |_: Vec<u8>| Ok::<Option<()>, Infallible>(None));
    let service = HitRateLayer::new(&keyspace, plain::option()).layer(nothing);
    std::thread::scope(|scope| {
        for keys in threads {
            let service = service.clone();
            scope.spawn(move || {
                keys.into_iter().for_each(|key| _ = service.clone().oneshot(key).now_or_never());
            });
        }
    });
    keyspace.report().missing
}

#[tokio::test(start_paused = true)]
async fn the_most_requested_come_first_whichever_layer_answered() {
    for mut users in [
        Users::counted(users()),
        Users::protected(users()),
        Users::stacked(users()),
        Users::protected(users().filter(exact_filter())),
    ] {
        users.repeat(0, 100).await;
        for (id, times) in [(MISSING + 1, 5), (MISSING + 2, 50), (MISSING + 3, 20)] {
            users.repeat(id, times).await;
        }
        let missing = users.report().missing;
        assert_eq!(top(&missing), [("1000002", 50), ("1000003", 20), ("1000001", 5)]);
        assert_eq!((missing.lookups, missing.distinct), (75, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_stand_out_of_a_flood_of_keys_that_never_repeat() {
    let mut users = Users::counted(users());
    for _ in 0..30 {
        users.repeat(MISSING, 200).await;
        users.ask_new_missing(750).await;
        users.repeat(MISSING + 1, 50).await;
        seconds(1).await;
    }
    let missing = users.report().missing;
    let top = top(&missing);
    assert_eq!((top.len(), top[0].0, top[1].0), (10, "1000000", "1000001"));
    assert!(top[0].1.abs_diff(6000) < 900 && top[1].1.abs_diff(1500) < 450, "{top:?}");
    assert!(top[2].1 < 10, "{top:?}");
}

#[tokio::test(start_paused = true)]
async fn the_distinct_count_is_close_at_every_scale() {
    for distinct in [1, 10, 1000, 10_000, 50_000] {
        let mut users = Users::counted(users());
        for _ in 0..2 {
            users.ask(MISSING..MISSING + distinct).await;
            seconds(1).await;
        }
        let counted = users.report().missing.distinct;
        assert!(counted.abs_diff(distinct) <= 1 + distinct / 11, "{counted} for {distinct}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_has_ended_is_forgotten() {
    let mut users = Users::counted(users());
    users.repeat(MISSING, 5000).await;
    seconds(2).await;
    assert_eq!(users.report().missing.lookups, 5000);

    seconds(3).await;
    let missing = users.report().missing;
    assert_eq!((missing.lookups, missing.distinct, top(&missing)), (0, 0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn misses_that_are_no_flood_are_listed_for_about_the_length_of_the_window() {
    let mut users = Users::counted(users());
    users.repeat(MISSING, 5).await;
    seconds(55).await;
    let report = users.report();
    assert_eq!((top(&report.missing), report.recent_seconds), (vec![("1000000", 5)], 55.0));

    seconds(10).await;
    assert_eq!(top(&users.report().missing), []);
}

#[tokio::test(start_paused = true)]
async fn secret_keys_are_counted_and_never_listed() {
    let logs = Logs::capture_debug();
    let tokens = Keyspace::<String>::builder("tokens").log_keys().start().unwrap();
    let guard =
        tokens.header_with(AUTHORIZATION, str::to_owned).missing_is(StatusCode::UNAUTHORIZED);
    let site = Site(Router::new().route("/", get(StatusCode::UNAUTHORIZED)).layer(guard.layer()));
    for nth in 0..100 {
        site.ask_with("GET /", &[("authorization", &format!("hunter{}", nth % 2))]).await;
    }
    seconds(2).await;
    let report = tokens.report();
    assert_eq!((report.missing.lookups, top(&report.missing)), (100, vec![]));
    assert!(report.missing.distinct > 0);
    assert!(!format!("{report:?}{}", logs.text()).contains("hunter"));
}

#[tokio::test(start_paused = true)]
async fn misses_on_several_threads_are_added_up() {
    let missing = after_missing(vec![vec![b"ada".to_vec(); 25]; 4]);
    assert_eq!(top(&missing), [("ada", 100)]);
    assert_eq!((missing.distinct, missing.repeat_share), (1, 0.99));
}

#[tokio::test(start_paused = true)]
async fn keys_are_escaped_and_cut() {
    let hostile = b"a\r\n\x1b[2J\"\\\0\xff".to_vec();
    let keys = [vec![hostile; 3], vec![vec![b'x'; 64]; 2], vec![vec![b'y'; 5000]]].concat();
    let (whole, cut) = ("x".repeat(64), "y".repeat(64) + "...");
    let expected = [(r#"a\r\n\x1b[2J\"\\\x00\xff"#, 3), (&whole, 2), (&cut, 1)];
    assert_eq!(top(&after_missing(vec![keys])), expected);
}

#[tokio::test(start_paused = true)]
async fn long_keys_that_start_alike_are_not_taken_for_one_hot_key() {
    let long = (100..200).map(|nth| format!("{}{nth}", "p".repeat(64)).into_bytes());
    let missing = after_missing(vec![long.chain(vec![b"hot".to_vec(); 5]).collect()]);
    assert_eq!(top(&missing)[0], ("hot", 5));
    assert_eq!(missing.top[1].lookups, 1);
}
