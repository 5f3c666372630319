//! Concurrent requests for one URL.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower_miss_guard::Outcome;
use tower_miss_guard::http::by_url;

use crate::site::{Reply, Site, keyspace, reply, reply_with, text};
use crate::support::client::{Answer, request};
use crate::support::time::ms;

const HANDLER_TIME: Duration = ms(100);

/// A slow origin that gives `first` to its first call and `rest` to the others.
fn slow(first: fn() -> Reply, rest: fn() -> Reply) -> Site {
    let called = AtomicBool::new(false);
    Site::over(keyspace(), by_url(), move |_| {
        let answer = if called.swap(true, SeqCst) { rest } else { first };
        async move {
            sleep(HANDLER_TIME).await;
            answer()
        }
    })
}

async fn burst(site: &Site, requests: usize) -> Vec<Answer> {
    join_all((0..requests).map(|_| site.ask("GET /a"))).await
}

#[tokio::test(start_paused = true)]
async fn rfc_9111_4_concurrent_requests_for_a_missing_url_collapse_into_one() {
    let site = slow(|| reply_with(404, &[], text("missing")), || reply(500));
    let answers = burst(&site, 10).await;
    assert!(answers.iter().all(|answer| answer.status == 404 && answer.body == "missing"));
    assert_eq!(
        answers.iter().filter(|answer| answer.outcome == Some(Outcome::Coalesced)).count(),
        9
    );
    assert_eq!(site.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn waiters_get_real_answers_when_the_leaders_cannot_be_shared() {
    let leaders: [fn() -> Reply; 6] = [
        || panic!("the handler fails"),
        || Err(io::Error::other("connection lost")),
        || reply(503),
        || reply_with(404, &[("set-cookie", "session=leader")], text("")),
        || reply_with(404, &[("cache-control", "private")], text("")),
        || reply_with(404, &[("vary", "user-agent")], text("")),
    ];
    for leader in leaders {
        let site = slow(leader, || reply(200));
        let leading = tokio::spawn(site.call(request("GET /a", &[("user-agent", "leader")])));
        sleep(HANDLER_TIME / 2).await;
        assert!(burst(&site, 10).await.iter().all(|answer| answer.status == 200));
        assert!(leading.is_finished());
        assert_eq!(site.ask("GET /a").await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_go_on_at_once_when_the_leader_is_dropped() {
    let (site, start) = (slow(|| reply(404), || reply(200)), Instant::now());
    let leading = tokio::time::timeout(HANDLER_TIME / 2, site.ask("GET /a"));
    let (leader, waiters) = tokio::join!(leading, burst(&site, 10));
    assert!(leader.is_err() && waiters.iter().all(|answer| answer.status == 200));
    assert!(start.elapsed() < HANDLER_TIME * 2);
    assert_eq!(site.keyspace.report().negative_cache.stored, 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_never_waits_for_another_callers_answer() {
    let (site, start) = (slow(|| reply(404), || reply(200)), Instant::now());
    let owner = site.ask_with("GET /a", &[("cookie", "session=owner")]);
    let (stranger, owner) = tokio::join!(site.ask("GET /a"), owner);
    assert_eq!((stranger.status, owner.status, start.elapsed()), (404, 200, HANDLER_TIME));
}
