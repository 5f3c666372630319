//! Who is missing, on which route, and with which method.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use http::StatusCode;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_miss_guard::report::{Advice, MissSource, Report};
use tower_miss_guard::{AlarmState, Keyspace};

use crate::fixture::{MISSING, STORED, exact_filter, seconds, users};
use crate::site::{FLOODER, ask, site};
use crate::support::Logs;
use crate::support::time::ms;

fn counts(sources: &[MissSource]) -> Vec<(&str, u64)> {
    sources.iter().map(|source| (&*source.name, source.misses)).collect()
}

#[tokio::test(start_paused = true)]
async fn the_report_names_the_callers_and_routes_with_the_most_misses_whoever_answered() {
    for users in [users(), users().filter(exact_filter())] {
        let users = users.start().unwrap();
        let app = site(&users, Duration::ZERO);
        for nth in 0..60 {
            ask(&app, &format!("GET /users/{}", MISSING + nth), FLOODER).await;
            ask(&app, &format!("GET /users/{nth}"), "192.0.2.1").await;
        }
        for host in 0..5 {
            ask(&app, &format!("GET /avatars/{MISSING}"), &format!("2001:db8::{host}")).await;
        }
        let missing = users.report().missing;
        assert_eq!(counts(&missing.callers), [(FLOODER, 60), ("2001:db8::/64", 5)]);
        assert_eq!(counts(&missing.routes), [("/users/{id}", 60), ("/avatars/{id}", 5)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_for_any_method_is_an_empty_hit_and_counts_against_its_caller() {
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        let (logs, users) = (Logs::capture(), users().filter(exact_filter()).start().unwrap());
        let app = site(&users, Duration::ZERO);
        assert_eq!(ask(&app, &format!("{method} /users/1"), FLOODER).await, 200);
        for id in MISSING..MISSING + 200 {
            assert_eq!(ask(&app, &format!("{method} /users/{id}"), FLOODER).await, 404);
        }
        seconds(2).await;

        let report = users.report();
        assert_eq!((report.total.empty_hits, report.total.other), (200, 1), "{method}");
        assert_eq!(counts(&report.missing.callers), [(FLOODER, 200)], "{method}");
        assert_eq!(report.missing.advice, Advice::WritesMiss, "{method}");
        assert_eq!(logs.lines_with(FLOODER), 1, "{}", logs.text());
    }
}

/// An origin with four workers that answers 400 requests a second, and a missing id with `miss`.
fn origin(users: &Keyspace<u64>, miss: StatusCode) -> Router {
    let workers: Arc<Semaphore> = Arc::new(Semaphore::new(4));
    let show = async move |Path(id): Path<u64>| {
        let _worker = workers.acquire().await;
        sleep(ms(10)).await;
        if id < STORED { StatusCode::OK } else { miss }
    };
    Router::new().route(
        "/users/{id}",
        users.path("id").existence_is_public().guard(get(show.clone()).put(show)),
    )
}

/// The report after 10 s in which a regular finds 50 records a second, and each of the flooder's
/// connections asks for one missing id after another.
async fn after_flood(miss: StatusCode, connections: u64, regular: &'static str) -> Report {
    let users: Keyspace<u64> = users().start().unwrap();
    let app: Router = origin(&users, miss);
    let mut requests: JoinSet<u16> = JoinSet::new();
    for connection in 1..=connections {
        let app: Router = app.clone();
        requests.spawn(async move {
            for id in connection * MISSING.. {
                ask(&app, &format!("GET /users/{id}"), FLOODER).await;
            }
            unreachable!()
        });
    }
    for id in 0..500 {
        requests.spawn(ask(&app, &format!("GET /users/{id}"), regular));
        sleep(ms(20)).await;
    }
    users.report()
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_is_answered_401_or_403_and_never_refused_raises_the_alarm_and_is_named() {
    for miss in [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN] {
        let logs: Logs = Logs::capture();
        let report: Report = after_flood(miss, 300, "198.51.100.1").await;
        assert!(report.limit.waiting > 100 && report.limit.refused == 0, "{:?}", report.limit);
        assert_eq!(report.alarm, AlarmState::StorageHit);
        assert_eq!(report.missing.callers[0].name, FLOODER);
        assert!(report.missing.declined > 1000 && !report.missing.top_caller_looks_like_proxy);
        assert_eq!(logs.lines_with(&format!("top_caller=\"{FLOODER}\"")), 1, "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_the_limit_holds_to_a_trickle_raises_the_alarm_before_any_refusal() {
    let logs: Logs = Logs::capture();
    let users: Keyspace<u64> = users().misses_per_second(10).start().unwrap();
    let _flood = crate::site::flood(&origin(&users, StatusCode::FORBIDDEN), 200);
    sleep(ms(2500)).await;
    let report: Report = users.report();
    assert_eq!((report.alarm, report.limit.refused), (AlarmState::Limiting, 0));
    assert_eq!(logs.lines_with(FLOODER), 1, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn requests_that_are_given_up_in_the_queue_of_the_limit_are_not_blamed_on_storage() {
    let logs: Logs = Logs::capture();
    let users: Keyspace<u64> = users().misses_per_second(10).start().unwrap();
    let app: Router = origin(&users, StatusCode::NOT_FOUND);
    for id in MISSING..MISSING + 2000 {
        let request = ask(&app, &format!("GET /users/{id}"), FLOODER);
        tokio::spawn(tokio::time::timeout(ms(1500), request));
        sleep(ms(5)).await;
    }
    let report: Report = users.report();
    assert!(report.recent.cancelled * 10 > report.recent.calls * 9, "{:?}", report.recent);
    assert_eq!(report.alarm, AlarmState::Limiting);
    assert_eq!(logs.lines_with("fail"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_flooder_who_hangs_up_on_its_whole_queue_is_not_taken_for_failing_storage() {
    let logs: Logs = Logs::capture();
    let users: Keyspace<u64> = users().misses_per_second(10).start().unwrap();
    let flood = crate::site::flood(&origin(&users, StatusCode::NOT_FOUND), 300);
    sleep(ms(2500)).await;
    for request in flood {
        request.abort();
    }
    seconds(10).await;
    let report: Report = users.report();
    assert!(report.total.cancelled > 200, "{:?}", report.total);
    assert_eq!(report.missing.advice, Advice::TooFewMisses);
    assert_eq!(logs.lines_with("fail"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_few_401s_many_good_writes_and_a_limit_that_is_only_armed_raise_no_alarm() {
    let users: Keyspace<u64> = users().start().unwrap();
    let alarm = users.alarm();
    let app: Router = origin(&users, StatusCode::UNAUTHORIZED);
    for id in 0..500 {
        assert_eq!(ask(&app, &format!("PUT /users/{id}"), FLOODER).await, 200);
        if id % 10 == 0 {
            assert_eq!(ask(&app, &format!("GET /users/{}", MISSING + id), FLOODER).await, 401);
        }
    }
    assert_eq!(users.report().missing.declined, 50);

    // Ten misses a second that each take 200 ms keep storage busy.
    let slow: Router = site(&users, ms(200));
    for id in MISSING..MISSING + 100 {
        tokio::spawn(ask(&slow, &format!("GET /users/{id}"), FLOODER));
        sleep(ms(100)).await;
    }
    assert!(users.report().limit.armed);
    assert!(!alarm.has_changed().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_all_finds_and_all_misses_is_called_a_proxy_and_nothing_says_to_block_it() {
    let logs: Logs = Logs::capture();
    let report: Report = after_flood(StatusCode::NOT_FOUND, 300, FLOODER).await;
    assert!(report.missing.top_caller_looks_like_proxy);
    let advice: String = report.missing.advice.to_string();
    assert!(advice.contains("looks like a proxy") && !advice.contains("block"), "{advice}");
    let text: String = logs.text();
    assert!(text.contains(&format!("likely_proxy=\"{FLOODER}\"")), "{text}");
    assert!(!text.contains("top_caller=") && !text.contains("block"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_takes_a_flood_over_is_named_although_the_alarm_stays_as_it_was() {
    const SECOND: &str = "203.0.113.77";
    let logs: Logs = Logs::capture();
    let users: Keyspace<u64> = users().filter(exact_filter()).start().unwrap();
    let app: Router = site(&users, Duration::ZERO);
    for (caller, requests, pause) in [(FLOODER, 2000, ms(5)), (SECOND, 200, ms(25))] {
        for id in MISSING..MISSING + requests {
            ask(&app, &format!("GET /users/{id}"), caller).await;
            sleep(pause).await;
        }
        assert_eq!(users.report().missing.callers[0].name, caller);
        assert_eq!(logs.lines_with(caller), 1, "{}", logs.text());
    }
}
