//! The drop-in with no settings, under the traffic of a real site.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::{FutureExt, StreamExt, stream};
use http::{Method, Request};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::by_url;

use crate::site::{Reply, Site, reply, reply_with, streamed, text};
use crate::support::client::request;
use crate::support::time::{ms, pass, secs};

fn site<F: Future<Output = Reply> + Send + 'static>(
    origin: impl Fn(Request<String>) -> F + Send + Sync + 'static,
) -> Site {
    Site::over(Keyspace::urls().start().unwrap(), by_url(), origin)
}

/// A site with one record, which exists once the write that `post` makes has set the flag.
fn with_one_record(post: impl Fn(Arc<AtomicBool>) -> Reply + Send + Sync + 'static) -> Site {
    let exists = Arc::new(AtomicBool::new(false));
    site(move |request| {
        std::future::ready(match *request.method() {
            Method::POST => post(exists.clone()),
            _ => reply(if exists.load(SeqCst) { 200 } else { 404 }),
        })
    })
}

#[tokio::test(start_paused = true)]
async fn the_result_of_a_job_that_is_polled_shows_within_a_second() {
    let site = with_one_record(|exists| {
        tokio::spawn(sleep(secs(7)).map(move |()| exists.store(true, SeqCst)));
        reply(202)
    });
    site.ask("GET /results/1").await;
    pass(3600).await;
    site.ask("POST /jobs").await;
    let began = Instant::now();
    while site.ask("GET /results/1").await.status == 404 {
        sleep(ms(100)).await;
    }
    assert!(began.elapsed() <= secs(8), "{:?}", began.elapsed());
    assert!(site.calls() <= 11, "most of the 70 polls are absorbed: {}", site.calls());
}

/// The body starts at once, and ends or breaks just after the commit.
fn committing_late(ends_well: bool) -> Site {
    with_one_record(move |exists| {
        let commit = sleep(ms(100)).map(move |()| {
            exists.store(true, SeqCst);
            if ends_well {
                Ok(Frame::data("done".into()))
            } else {
                Err(std::io::Error::other("broken"))
            }
        });
        reply_with(
            200,
            &[],
            streamed(
                stream::iter([Ok(Frame::data("working, ".into()))]).chain(commit.into_stream()),
            ),
        )
    })
}

#[tokio::test(start_paused = true)]
async fn a_write_ends_when_its_response_body_does() {
    for ends_well in [true, false] {
        let site = committing_late(ends_well);
        let response = site.call(request("POST /imports", &[])).await.unwrap();
        assert!(site.remembers("GET /a").await);
        let body = response.into_body().collect().await.ok().map(|body| body.to_bytes());
        assert_eq!(body.as_deref(), ends_well.then_some(&b"working, done"[..]));
        assert_eq!(site.ask("GET /a").await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_body_is_dropped_unfinished_may_yet_commit() {
    let site = committing_late(true);
    let response = site.call(request("POST /imports", &[])).await.unwrap();
    assert!(site.remembers("GET /a").await);
    drop(response);
    assert!(!site.ask("GET /a").await.is_replayed());
    assert!(!site.remembers("GET /imports").await);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_body_is_whole_is_announced_once() {
    let site = with_one_record(|_| reply_with(201, &[], text("made")));
    assert_eq!(site.ask("POST /a").await.body, "made");
    assert_eq!(site.keyspace.report().negative_cache.flushes, 1);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_fails_or_hangs_up_every_four_seconds_leaves_repeated_404s_absorbed() {
    let site = site(async |request| match request.uri().path() {
        "/fails" => reply(500),
        "/hangs" => std::future::pending().await,
        _ => reply(404),
    });
    for write in ["POST /fails", "POST /hangs"].repeat(5) {
        site.call(request(write, &[])).now_or_never();
        for _ in 0..200 {
            site.ask("GET /favicon.ico").await;
            sleep(ms(20)).await;
        }
    }
    assert_eq!(site.keyspace.report().total.negative_hits, 2000 - 40);
}

#[tokio::test(start_paused = true)]
async fn a_themed_404_page_of_100_kb_is_stored() {
    let site = site(async |_| reply_with(404, &[], text(vec![b'x'; 100_000])));
    assert!(site.remembers("GET /a").await);
    assert_eq!(site.ask("GET /a").await.body.len(), 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_410_from_a_cdn_is_stored_for_no_longer_than_is_left_of_its_lifetime() {
    for (age, stored_for) in [("945", 53), ("1780", 19)] {
        let site = site(move |_| async move {
            reply_with(410, &[("cache-control", "max-age=1800"), ("age", age)], text(""))
        });
        // An old dead link would be remembered for a minute.
        site.ask("GET /a").await;
        pass(3600).await;
        site.ask("GET /a").await;
        pass(stored_for).await;
        assert!(site.ask("GET /a").await.is_replayed(), "{age}");
        pass(7).await;
        assert!(!site.ask("GET /a").await.is_replayed(), "{age}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_asset_whose_404_was_to_be_kept_for_a_year_shows_within_a_second() {
    let lifetimes = [
        ("cache-control", "public, max-age=31536000, immutable"),
        ("cache-control", "s-maxage=31536000"),
        ("expires", "Fri, 01 Jan 2100 00:00:00 GMT"),
    ];
    for lifetime in lifetimes {
        let is_deployed = AtomicBool::new(false);
        let site = site(move |_| {
            let status = if is_deployed.swap(true, SeqCst) { 200 } else { 404 };
            std::future::ready(reply_with(status, &[lifetime], text("")))
        });
        assert!(site.remembers("GET /app.js").await);
        pass(1).await;
        assert_eq!(site.ask("GET /app.js").await.status, 200, "{lifetime:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_404_that_has_aged_in_a_cdn_is_stored() {
    assert!(site(async |_| reply_with(404, &[("age", "2")], text(""))).remembers("GET /a").await);
}

#[tokio::test(start_paused = true)]
async fn a_new_query_does_not_inherit_the_long_lifetime_of_its_path() {
    let site = site(async |_| reply(404));
    site.ask("GET /result?job=1").await;
    pass(600).await;
    assert!(site.remembers("GET /result?job=1").await && site.remembers("GET /result?job=2").await);
    pass(1).await;
    assert!(site.ask("GET /result?job=1").await.is_replayed());
    assert!(!site.ask("GET /result?job=2").await.is_replayed());
}

#[tokio::test(start_paused = true)]
async fn a_write_is_announced_after_a_body_that_commits_when_it_is_first_polled() {
    let (urls, polled_after) =
        (Keyspace::urls().start().unwrap(), Arc::new(std::sync::Mutex::new(None)));
    let (reported, noted) = (urls.clone(), polled_after.clone());
    let site = Site::over(urls, by_url(), move |_| {
        let (urls, noted) = (reported.clone(), noted.clone());
        let commit = stream::poll_fn(move |_| {
            *noted.lock().unwrap() = Some(urls.report().negative_cache.flushes);
            std::task::Poll::Ready(None)
        });
        std::future::ready(reply_with(200, &[], streamed(commit)))
    });
    site.ask("POST /a").await;
    assert!(site.keyspace.report().negative_cache.flushes > polled_after.lock().unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_write_is_announced_before_the_last_byte_of_its_declared_length() {
    let site = with_one_record(|exists| {
        let commit = sleep(ms(100)).map(move |()| {
            exists.store(true, SeqCst);
            Ok(Frame::data("done".into()))
        });
        reply_with(200, &[("content-length", "4")], streamed(commit.into_stream()))
    });
    let mut body = site.call(request("POST /imports", &[])).await.unwrap().into_body();
    assert!(site.remembers("GET /a").await);
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "done");
    assert_eq!(site.ask("GET /a").await.status, 200);
}
