//! Reading the key from a request, and handing on what cannot be read.

use std::convert::Infallible;

use http::{Method, Request};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::Outcome::{EmptyHit, Rejected};
use tower_miss_guard::{PassReason, grpc};

use crate::backend::*;
use crate::loopback::{Directory, channel};
use crate::proto::{GET_USER, GetUserRequest};
use crate::support::time::secs;

const GZIP: Fields<'static> = &[("grpc-encoding", "gzip")];

/// The status that a real server gives for these DATA frames, and the lookups that it made. It has
/// served a gzip call before.
async fn served(headers: Fields<'_>, chunks: impl Iterator<Item = &[u8]>) -> (Code, usize) {
    let directory = Directory::new(&filtered());
    let steps = chunks.flat_map(|chunk| [Step::Data(chunk.into()), Step::Pause]).collect();
    let channel = channel(directory.serve(by_id()));
    channel.clone().oneshot(gzip_call()).await.unwrap();
    let call = channel.oneshot(request(headers, scripted(steps)));
    let (head, body) = call.await.unwrap().into_parts();
    let status = Content::of(body).await.trailers.unwrap_or(head.headers);
    (Status::from_header_map(&status).unwrap().code(), directory.table.lookups() - 1)
}

async fn served_whole(headers: Fields<'_>, bytes: &[u8]) -> (Code, usize) {
    served(headers, [bytes].into_iter()).await
}

#[tokio::test]
async fn a_message_is_read_whether_plain_compressed_or_split() {
    for (id, expected) in [(MISSING, (Code::NotFound, 0)), (EXISTING, (Code::Ok, 1))] {
        let (plain, compressed) = (framed(0, &message(id)), framed(1, &gzip(&message(id))));
        // The flag decides for each message, whatever the call's encoding.
        for (headers, bytes) in [(&[][..], &plain), (GZIP, &plain), (GZIP, &compressed)] {
            assert_eq!(served_whole(headers, bytes).await, expected);
            assert_eq!(served(headers, bytes.chunks(1)).await, expected);
        }
    }
}

#[tokio::test]
async fn of_a_repeated_field_the_last_value_counts() {
    let twice = |first, last| framed(0, &[message(first), message(last)].concat());
    assert_eq!(served_whole(&[], &twice(MISSING, EXISTING)).await, (Code::Ok, 1));
    assert_eq!(served_whole(&[], &twice(EXISTING, MISSING)).await, (Code::NotFound, 0));
}

#[tokio::test]
async fn an_empty_message_asks_for_id_zero() {
    let users = filtered();
    let service = Backend::not_found().behind(&users, by_id());
    assert_eq!(service.outcome(sending(&[], &[0; 5])).await, Rejected);
    users.created(&0).await.unwrap();
    assert_eq!(service.outcome(sending(&[], &[0; 5])).await, EmptyHit);
    assert_eq!(unreadable(&users), 0);
}

#[tokio::test]
async fn padding_is_no_way_round_when_tonics_limit_is_the_cap() {
    let (fits, over) = (padded(MISSING, CAP), padded(MISSING, CAP + 1));
    assert_eq!(served_whole(&[], &framed(0, &fits)).await, (Code::NotFound, 0));
    assert_eq!(served_whole(GZIP, &framed(1, &gzip(&fits))).await, (Code::NotFound, 0));
    assert_eq!(served_whole(&[], &framed(0, &over)).await, (Code::OutOfRange, 0));
    assert_eq!(served_whole(GZIP, &framed(1, &gzip(&over))).await, (Code::ResourceExhausted, 0));
}

#[tokio::test]
async fn the_cap_can_be_set() {
    for (cap, len, expected) in
        [(100, 100, Rejected), (100, 101, EmptyHit), (usize::MAX, 2 * CAP, Rejected)]
    {
        let service = Backend::not_found().behind(&filtered(), by_id().max_message_bytes(cap));
        let (service, message) = (service.after_a_gzip_call().await, padded(MISSING, len));
        assert_eq!(service.outcome(sending(&[], &framed(0, &message))).await, expected);
        assert_eq!(service.outcome(sending(GZIP, &framed(1, &gzip(&message)))).await, expected);
    }
}

#[tokio::test]
async fn what_cannot_be_read_arrives_byte_for_byte_and_is_counted() {
    let (plain, zipped) = (framed(0, &message(MISSING)), gzip(&message(MISSING)));
    let mut bad_checksum = zipped.clone();
    bad_checksum[zipped.len() - 5] ^= 1;
    let bomb = gzip(&padded(MISSING, 100 * CAP));
    assert!(bomb.len() < CAP);
    let data = |bytes: &[u8]| vec![Step::Data(bytes.into())];
    let trailers = Step::Trailers(fields(&[("x-late", "1")]));
    let cases: Vec<(&str, Fields<'_>, Vec<Step>)> = vec![
        ("no message", &[], vec![]),
        ("half a prefix", &[], data(&plain[..3])),
        ("half a message", &[], data(&plain[..6])),
        ("two messages", &[], data(&plain.repeat(2))),
        ("a stray byte", &[], [data(&plain), data(&[0])].concat()),
        ("a lying length", &[], data(&[0, 255, 255, 255, 255, 8, 1])),
        ("over the cap", &[], data(&framed(0, &padded(MISSING, 3 * CAP)))),
        ("not protobuf", &[], data(&framed(0, &[0xff; 3]))),
        ("nesting without end", &[], data(&framed(0, &[0x7b; CAP]))),
        ("an unknown flag", GZIP, data(&framed(2, &zipped))),
        ("a flag and no encoding", &[], data(&framed(1, &zipped))),
        ("a flag and identity", &[("grpc-encoding", "identity")], data(&framed(1, &plain[5..]))),
        ("an unknown encoding", &[("grpc-encoding", "zstd")], data(&framed(1, &zipped))),
        ("not gzip", GZIP, data(&framed(1, &plain[5..]))),
        ("empty gzip", GZIP, data(&framed(1, &[]))),
        ("cut gzip", GZIP, data(&framed(1, &zipped[..zipped.len() - 1]))),
        ("a bad checksum", GZIP, data(&framed(1, &bad_checksum))),
        ("two gzip members", GZIP, data(&framed(1, &[&zipped[..], &gzip(&[8, 2])].concat()))),
        ("a gzip bomb", GZIP, data(&framed(1, &bomb))),
        ("another codec", &[("content-type", "application/grpc+json")], data(&plain)),
        ("grpc-web", &[("content-type", "application/grpc-web")], data(&plain)),
        ("trailers", &[], [data(&plain), vec![trailers]].concat()),
        ("a broken body", &[], [data(&plain), vec![Step::Fail]].concat()),
    ];
    for (case, headers, steps) in cases {
        let (users, backend) = (filtered(), Backend::not_found());
        let service = backend.behind(&users, by_id());
        for _ in 0..2 {
            let outcome = service.outcome(request(headers, scripted(steps.clone()))).await;
            assert_eq!(outcome, EmptyHit, "{case}");
        }
        let sent = Content::of(scripted(steps)).await;
        assert!(backend.received() == [sent.clone(), sent], "{case}");
        assert_eq!(unreadable(&users), 2, "{case}");
        assert_eq!(users.report().filter.unwrap().passed[&PassReason::KeyUnreadable], 2, "{case}");
    }
}

#[tokio::test]
async fn a_message_with_no_key_in_it_is_passed_on() {
    let (users, lookup) = (filtered(), grpc::unary(GET_USER, |_: GetUserRequest| None));
    let service = Backend::not_found().behind(&users, lookup.existence_is_public());
    assert_eq!((service.outcome(get(MISSING)).await, unreadable(&users)), (EmptyHit, 1));
}

/// tonic serves a message whatever the HTTP method, so such a call can reach storage.
#[tokio::test]
async fn a_message_sent_without_post_is_counted_and_a_preflight_is_no_lookup() {
    let users = filtered();
    let service = Backend::not_found().behind(&users, by_id());
    let mut put = get(MISSING);
    *put.method_mut() = Method::PUT;
    assert_eq!(service.outcome(put).await, EmptyHit);
    let preflight = Request::options(GET_USER).body(Body::empty()).unwrap();
    assert_eq!((service.outcome(preflight).await, unreadable(&users)), (EmptyHit, 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_is_handed_on_as_soon_as_it_shows_that_it_cannot_be_read() {
    let refuse = service_fn(async |_: Request<Body>| {
        Ok::<_, Infallible>(Status::out_of_range("").into_http::<Body>())
    });
    let service = filtered().protect(by_id()).layer(refuse);
    let too_long = framed(0, &padded(MISSING, CAP + 1));
    let two_messages = framed(0, &message(MISSING)).repeat(2);
    for start in [&too_long[..5], &two_messages[..8]] {
        let body = scripted(vec![Step::Data(start.into()), Step::Hang]);
        let call = service.clone().oneshot(request(&[], body));
        assert!(tokio::time::timeout(secs(1), call).await.is_ok(), "{start:?}");
    }
}

#[tokio::test]
async fn endless_empty_frames_do_not_hold_the_thread() {
    let empty = || Ok::<_, Status>(http_body::Frame::data(bytes::Bytes::new()));
    let body = http_body_util::StreamBody::new(futures::stream::repeat_with(empty));
    let users = filtered();
    let service = Backend::not_found().behind(&users, by_id());
    let mut call = Box::pin(service.call(request(&[], Body::new(body))));
    assert!(futures::future::poll_immediate(&mut call).await.is_none());
    drop(call);
    assert_eq!(users.report().total.cancelled, 1);
}
