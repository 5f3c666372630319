//! What a request's trace shows at DEBUG.

use std::convert::Infallible;
use std::time::Duration;

use tracing::{Instrument, info_span};

use crate::fixture::{MISSING, STORED, exact_filter, users};
use crate::site::{FLOODER, ask, flood, refusals, site};
use crate::support::Logs;
use crate::support::feed::MemoryFeed;

const OWN_ANSWER: &str = "answered without the inner service";

/// The lines that were logged within the span `request`, and hold `part`.
fn of_request(logs: &Logs, part: &str) -> Vec<String> {
    let is_wanted = |line: &&str| line.contains("DEBUG request:") && line.contains(part);
    logs.text().lines().filter(is_wanted).map(Into::into).collect()
}

#[track_caller]
fn assert_answered_because(logs: &Logs, outcome: &str, why: &str) {
    let lines = of_request(logs, OWN_ANSWER);
    let says_it = |line: &str| line.contains(why) && line.contains(&format!("\"{outcome}\""));
    assert!(matches!(&lines[..], [line] if says_it(line)), "{lines:#?}");
}

/// The wait is a span within the request's, and an event gives its length.
#[track_caller]
fn assert_waited(logs: &Logs, on: &str, time: &str) {
    let on = format!("on=\"{on}\"");
    assert_eq!(of_request(logs, &format!("{on} waited={time}")).len(), 1, "{}", logs.text());
    let span = format!("request:wait{{keyspace=\"users\" {on}}}");
    assert_eq!(of_request(logs, &span).len(), 1, "{}", logs.text());
}

fn traced(app: &axum::Router, id: u64) -> impl Future<Output = u16> + use<> {
    ask(app, &format!("GET /users/{id}"), FLOODER).instrument(info_span!("request"))
}

#[tokio::test(start_paused = true)]
async fn a_rejection_says_why_and_names_its_key_only_on_request() {
    for (users, lines_with_key) in [(users(), 0), (users().log_keys(), 1)] {
        let app = site(&users.filter(exact_filter()).start().unwrap(), Duration::ZERO);
        let logs = Logs::capture_debug();
        assert_eq!([traced(&app, 1).await, traced(&app, MISSING).await], [200, 404]);
        assert_answered_because(&logs, "rejected", "the filter lacks the key");
        assert_eq!(logs.lines_with(&format!("\"{MISSING}\"")), lines_with_key);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_says_why_and_shows_its_wait_for_an_equal_request() {
    let app = site(&users().start().unwrap(), Duration::from_millis(100));
    let logs = Logs::capture_debug();
    tokio::join!(biased; traced(&app, MISSING), traced(&app, MISSING));
    assert_answered_because(&logs, "coalesced", "an equal request has just been answered");
    assert_waited(&logs, "equal_request", "100ms");
    drop(logs);

    let logs = Logs::capture_debug();
    traced(&app, MISSING).await;
    assert_answered_because(&logs, "negative_hit", "an equal request was answered");
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_rejection_says_why_and_shows_its_wait_for_the_query() {
    let existing = async |ids: Vec<u64>| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok::<_, Infallible>(ids.into_iter().filter(|&id| id < STORED).collect())
    };
    let users = users().confirm(existing).filter(exact_filter()).start().unwrap();
    let (app, logs) = (site(&users, Duration::ZERO), Logs::capture_debug());
    // The first misses of each second are checks.
    let flood = flood(&app, 50);
    assert_eq!(tokio::spawn(traced(&app, 2 * MISSING)).await.unwrap(), 404);
    assert_eq!(refusals(flood).await, 0);
    assert_answered_because(&logs, "rejected", "the confirm query did not find the key");
    assert_waited(&logs, "confirm", "");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_why_and_shows_its_wait_for_the_limit() {
    let users = users().misses_per_second(10).start().unwrap();
    let (app, logs) = (site(&users, Duration::from_millis(10)), Logs::capture_debug());
    let _flood = flood(&app, 500);
    assert_eq!(tokio::spawn(traced(&app, 2 * MISSING)).await.unwrap(), 429);
    assert_answered_because(&logs, "refused", "the miss limit had no place");
    assert_waited(&logs, "limit", "5");
}

#[tokio::test(start_paused = true)]
async fn a_replay_shows_its_wait_for_the_feed() {
    let users = users().feed(MemoryFeed::default()).start().unwrap();
    users.ready().await;
    let (app, logs) = (site(&users, Duration::ZERO), Logs::capture_debug());
    assert_eq!(traced(&app, MISSING).await, 404);
    assert_eq!(traced(&app, MISSING).await, 404);
    assert_waited(&logs, "feed", "");
}
