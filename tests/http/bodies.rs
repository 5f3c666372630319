//! Bodies reach the caller as they were sent, whether or not they are remembered.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower_miss_guard::NotStored;
use tower_miss_guard::http::by_url;

use crate::site::{OriginBody, Site, reply_with, streamed, text};
use crate::support::client::{header_map, request};
use crate::support::time::secs;

const CAP: usize = 256 * 1024;

fn data(bytes: impl Into<Bytes>) -> io::Result<Frame<Bytes>> {
    Ok(Frame::data(bytes.into()))
}

fn answering(status: u16, body: impl Fn() -> OriginBody + Send + Sync + 'static) -> Site {
    Site::new(move |_| reply_with(status, &[], body()))
}

async fn body_of(site: &Site) -> impl Body<Data = Bytes, Error = io::Error> + Unpin + use<> {
    site.call(request("GET /a", &[])).await.unwrap().into_body()
}

/// Sends `first`, and `second` a minute later.
fn stalling() -> OriginBody {
    let late = stream::once(async {
        sleep(secs(60)).await;
        data("second")
    });
    streamed(stream::iter([data("first")]).chain(late))
}

#[tokio::test]
async fn a_body_is_remembered_up_to_the_cap_and_streams_through_whole_beyond_it() {
    for len in [0, CAP, CAP + 1, 1 << 20] {
        let sent = Bytes::from_iter((0..len).map(|at| (at % 251) as u8));
        let (whole, pieces) = (sent.clone(), sent.clone());
        let chunked = move || {
            let frames: Vec<_> = pieces.chunks(1000).map(|piece| data(piece.to_vec())).collect();
            streamed(stream::iter(frames))
        };
        for site in [answering(404, move || text(whole.clone())), answering(404, chunked)] {
            for _ in 0..2 {
                assert!(site.ask("GET /a").await.body == sent, "{len}");
            }
            let expected = if len <= CAP { (1, 0) } else { (2, 2) };
            assert_eq!((site.calls(), site.not_stored(NotStored::TooLarge)), expected, "{len}");
        }
    }
}

#[tokio::test]
async fn the_cap_can_be_set() {
    for (cap, remembered) in [(4, false), (5, true)] {
        let site =
            Site::with(by_url().max_body_bytes(cap), |_| reply_with(404, &[], text("12345")));
        assert_eq!(site.remembers("GET /a").await, remembered);
    }
}

#[tokio::test(start_paused = true)]
async fn a_found_answer_is_not_held_back_for_its_body() {
    let start = Instant::now();
    let first = body_of(&answering(200, stalling)).await.frame().await;
    assert_eq!(first.unwrap().unwrap().into_data().unwrap(), "first");
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_404_is_sent_on_after_a_second_and_not_stored() {
    let (site, start) = (answering(404, stalling), Instant::now());
    let body = body_of(&site).await;
    assert_eq!(start.elapsed(), secs(1));
    assert_eq!(body.collect().await.unwrap().to_bytes(), "firstsecond");
    assert_eq!(site.not_stored(NotStored::Incomplete), 1);
}

#[tokio::test]
async fn an_endless_404_is_read_no_further_than_the_cap_or_the_time_limit() {
    for (frame, reason) in [("x", NotStored::TooLarge), ("", NotStored::Incomplete)] {
        let endless = move || streamed(stream::repeat_with(move || data(frame)));
        let site =
            Site::with(by_url().max_body_bytes(100), move |_| reply_with(404, &[], endless()));
        assert!(!body_of(&site).await.is_end_stream());
        assert_eq!(site.not_stored(reason), 1);
    }
}

#[tokio::test]
async fn rfc_9111_3_3_a_body_that_fails_gives_its_data_then_its_error_and_is_not_stored() {
    let site =
        answering(404, || streamed(stream::iter([data("half"), Err(io::Error::other("cut"))])));
    for _ in 0..2 {
        let mut body = body_of(&site).await;
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "half");
        assert!(!body.is_end_stream());
        assert_eq!(body.frame().await.unwrap().unwrap_err().to_string(), "cut");
    }
    assert_eq!(site.not_stored(NotStored::Incomplete), 2);
}

#[tokio::test]
async fn rfc_9111_3_1_trailers_reach_the_caller_and_are_never_merged_into_an_entry() {
    let trailers = || header_map(&[("x-checksum", "1")]);
    let site = answering(404, move || {
        streamed(stream::iter([data("a"), Ok(Frame::trailers(trailers()))]))
    });
    for _ in 0..2 {
        assert_eq!(body_of(&site).await.collect().await.unwrap().trailers(), Some(&trailers()));
    }
    assert_eq!(site.calls(), 2);
}

#[tokio::test]
async fn size_hint_and_is_end_stream_are_exact_for_passed_read_and_replayed_bodies() {
    for (status, len) in [(200, 0), (200, 5), (404, 0), (404, 5), (404, CAP + 1)] {
        let site = answering(status, move || text(vec![b'x'; len]));
        for _ in 0..2 {
            let mut body = body_of(&site).await;
            assert_eq!(
                (body.size_hint().exact(), body.is_end_stream()),
                (Some(len as u64), len == 0)
            );
            assert_eq!(body.frame().await.is_some(), len > 0);
            assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
        }
    }
}
