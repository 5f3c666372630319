//! Which answers mean absent, and what is replayed of them.

use bytes::Bytes;
use futures::future::join_all;
use http::StatusCode;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tower::Layer;
use tower_miss_guard::NotStored;
use tower_miss_guard::Outcome::{self, EmptyHit, Error, Other, StorageHit};

use crate::backend::*;
use crate::loopback::{Client, channel, serve};
use crate::support::time::secs;

const NOT_FOUND: Fields<'static> = &[("grpc-status", "5")];

fn trailers(pairs: Fields<'_>) -> Step {
    Step::Trailers(fields(pairs))
}

fn detailed(code: Code) -> Status {
    let metadata = MetadataMap::from_headers(fields(&[("x-hint", "a"), ("x-hint", "b")]));
    let details = Bytes::from_static(&[0, 255, 10, 13]);
    Status::with_details_and_metadata(code, "nö \"1\"\r\ngrpc-status: 0 %41", details, metadata)
}

fn assert_detailed_not_found(status: &Status) {
    let sent = detailed(Code::NotFound);
    assert_eq!((status.code(), status.message()), (sent.code(), sent.message()));
    assert_eq!(status.details(), sent.details());
    assert_eq!(status.metadata().get_all("x-hint").iter().collect::<Vec<_>>(), ["a", "b"]);
}

#[tokio::test]
async fn not_found_in_headers_or_trailers_is_replayed_with_its_message_and_details() {
    let in_headers = || detailed(Code::NotFound).into_http();
    let in_trailers = || {
        let mut status = http::HeaderMap::new();
        detailed(Code::NotFound).add_header(&mut status).unwrap();
        response(&[], vec![Step::Pause, Step::Data(Vec::new()), Step::Trailers(status)])
    };
    for answer in [in_headers, in_trailers] {
        let backend = Backend::answering(answer);
        let layers = unfiltered().protect(by_id());
        let to_guarded_server = Client::of(serve(layers.layer(backend.clone())));
        let guarded = layers.layer(channel(serve(backend.clone())));
        let guarded = Client(tonic::client::Grpc::new(guarded));
        for _ in 0..3 {
            assert_detailed_not_found(&to_guarded_server.get_as(&[], MISSING).await.unwrap_err());
            assert_detailed_not_found(&guarded.get_as(&[], MISSING).await.unwrap_err());
        }
        assert_eq!(backend.calls(), 2);
    }
}

#[tokio::test]
async fn a_rejection_has_the_users_message_and_details_and_always_the_code_not_found() {
    let lookup = by_id().not_found(|_| detailed(Code::Ok));
    let backend = Backend::not_found();
    let client = Client::of(serve(backend.behind(&filtered(), lookup).0));
    assert_detailed_not_found(&client.get_as(&[], MISSING).await.unwrap_err());
    assert_eq!(backend.calls(), 0);
}

#[tokio::test]
async fn a_replay_has_the_final_status_and_nothing_that_belonged_to_the_first_call() {
    let backend = Backend::answering(|| {
        let head = [
            ("x-region", "eu"),
            ("x-request-id", "1"),
            ("date", "Tue, 15 Nov 1994 08:12:31 GMT"),
            // A caller that does not accept it would fail the call as UNIMPLEMENTED.
            ("grpc-encoding", "gzip"),
            ("grpc-message", "early"),
        ];
        response(&head, vec![trailers(&[("grpc-status", "5"), ("grpc-message", "final")])])
    });
    let service = backend.behind(&unfiltered(), by_id().same_for_all_callers());
    service.call(get(MISSING)).await;
    let replayed = service.call(get(MISSING)).await;
    let expected = [
        ("content-type", "application/grpc"),
        ("x-region", "eu"),
        ("grpc-status", "5"),
        ("grpc-message", "final"),
    ];
    assert_eq!(replayed.headers(), &fields(&expected));
}

#[tokio::test]
async fn a_message_and_then_not_found_is_delivered_whole_and_not_stored() {
    let steps = || vec![Step::Data(framed(0, b"\x08\x01")), Step::Pause, trailers(NOT_FOUND)];
    let backend = Backend::answering(move || response(&[], steps()));
    let client = channel(serve(backend.behind(&unfiltered(), by_id()).0));
    for _ in 0..2 {
        let answer = tower::ServiceExt::oneshot(client.clone(), get(MISSING)).await.unwrap();
        assert_eq!(Content::of(answer.into_body()).await, Content::of(scripted(steps())).await);
    }
    assert_eq!(backend.calls(), 2);
}

#[tokio::test]
async fn any_other_answer_is_counted_for_what_it_is_and_delivered_whole() {
    let user = || Step::Data(framed(0, &message(MISSING)));
    let status = |code| trailers(&[("grpc-status", code)]);
    let cases: Vec<(u16, Fields<'static>, Vec<Step>, Outcome)> = vec![
        (200, &[], vec![user(), status("0")], StorageHit),
        // The status is in the trailers, so one in the headers counts only if nothing follows.
        (200, NOT_FOUND, vec![user(), status("0")], StorageHit),
        (200, NOT_FOUND, vec![status("14")], Error),
        (200, NOT_FOUND, vec![Step::Fail], Error),
        (200, &[], vec![], Error),
        (200, &[], vec![Step::Fail], Error),
        (200, &[], vec![trailers(&[("grpc-message", "no status")])], Error),
        (200, &[], vec![status("0")], Error),
        (200, &[], vec![status("55")], Error),
        (200, &[], vec![status("7")], Other),
        (200, &[("grpc-status", "16")], vec![], Other),
        (200, &[("grpc-status", "12")], vec![], Error),
        (200, &[("content-type", "text/html")], vec![Step::Data(b"<h1>Sign in".into())], Error),
        (404, &[], vec![], Other),
        (503, NOT_FOUND, vec![], Error),
    ];
    for (http_status, headers, steps, expected) in cases {
        let case = format!("{http_status} {headers:?} {steps:?}");
        let sent = Content::of(scripted(steps.clone())).await;
        let backend = Backend::answering(move || {
            let mut answer = response(headers, steps.clone());
            *answer.status_mut() = StatusCode::from_u16(http_status).unwrap();
            answer
        });
        let service = backend.behind(&unfiltered(), by_id());
        for _ in 0..2 {
            let answer = service.call(get(MISSING)).await;
            assert_eq!(answer.extensions().get(), Some(&expected), "{case}");
            assert_eq!(Content::of(answer.into_body()).await, sent, "{case}");
        }
    }
}

#[tokio::test]
async fn a_not_found_that_must_not_be_shared_is_not_stored() {
    let cases = [
        ("set-cookie", "id=1".to_owned(), NotStored::SetCookie),
        ("cache-control", "no-store".to_owned(), NotStored::Forbidden),
        ("grpc-message", "x".repeat(9000), NotStored::TooLarge),
    ];
    for (name, value, reason) in cases {
        let status = fields(&[("grpc-status", "5"), (name, &value)]);
        let backend =
            Backend::answering(move || response(&[], vec![Step::Trailers(status.clone())]));
        let users = unfiltered();
        let service = backend.behind(&users, by_id());
        for _ in 0..2 {
            assert_eq!(service.outcome(get(MISSING)).await, EmptyHit);
        }
        assert_eq!(users.report().negative_cache.not_stored[&reason], 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_shorten_an_entrys_life_and_cannot_lengthen_it() {
    for (control, lives) in [("max-age=10", 10), ("max-age=999999", 3600)] {
        let answer = move || response(&[("grpc-status", "5"), ("cache-control", control)], vec![]);
        let service = Backend::answering(answer).behind(&unfiltered(), by_id());
        for expected in [EmptyHit, Outcome::NegativeHit, EmptyHit] {
            assert_eq!(service.outcome(get(MISSING)).await, expected, "{control}");
            tokio::time::advance(secs(lives) * 3 / 5).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_for_one_missing_id_share_a_not_found_from_the_trailers() {
    let backend = Backend::answering(|| response(&[], vec![Step::Pause, trailers(NOT_FOUND)]));
    let users = unfiltered();
    let service = backend.behind(&users, by_id());
    join_all((0..10).map(|_| service.call(get(MISSING)))).await;
    assert_eq!((backend.calls(), users.report().total.coalesced), (1, 9));
}
