//! Who shares a remembered NOT_FOUND, and whom the filter may tell.

use http::HeaderName;
use tonic::service::InterceptorLayer;
use tonic::{Code, Request, Status};
use tower::ServiceBuilder;
use tower_miss_guard::Outcome::{EmptyHit, NegativeHit, Rejected};
use tower_miss_guard::{PassReason, grpc};

use crate::backend::*;
use crate::loopback::{Client, Directory, OWNER, PRIVATE, serve};
use crate::proto::{CreateUserRequest, GET_USER, GetUserRequest};

#[tokio::test]
async fn a_strangers_not_found_does_not_hide_the_record_from_its_owner() {
    let directory = Directory::new(&unfiltered());
    let client = Client::of(directory.serve(by_id()));
    assert_eq!(client.code(PRIVATE).await, Code::NotFound);
    assert_eq!(client.code_as(&[("authorization", "Bearer other")], PRIVATE).await, Code::NotFound);
    assert_eq!(client.code_as(&[OWNER], PRIVATE).await, Code::Ok);
}

#[tokio::test]
async fn ten_calls_with_one_token_make_one_lookup_whatever_their_deadlines_and_traces() {
    let directory = Directory::new(&unfiltered());
    let client = Client::of(directory.serve(by_id()));
    for call in 0..10 {
        let (timeout, trace) = (format!("{}S", 600 + call), format!("trace-{call}"));
        let metadata = [OWNER, ("grpc-timeout", &timeout), ("traceparent", &trace)];
        assert_eq!(client.code_as(&metadata, MISSING).await, Code::NotFound);
    }
    assert_eq!(directory.table.lookups(), 1);
}

#[tokio::test]
async fn unknown_metadata_splits_entries_until_it_is_ignored() {
    let ignoring = by_id().ignore_header(HeaderName::from_static("x-session-bin"));
    for (lookup, second) in [(by_id(), EmptyHit), (ignoring, NegativeHit)] {
        let service = Backend::not_found().behind(&unfiltered(), lookup);
        let call = |session| sending(&[("x-session-bin", session)], &framed(0, &message(MISSING)));
        assert_eq!(service.outcome(call("AA")).await, EmptyHit);
        assert_eq!(service.outcome(call("AQ")).await, second);
    }
}

#[tokio::test]
async fn an_extension_can_keep_callers_apart() {
    let service = Backend::not_found().behind(&unfiltered(), by_id().vary_by_extension::<&str>());
    for (peer, expected) in [("ada", EmptyHit), ("bob", EmptyHit), ("ada", NegativeHit)] {
        let mut request = get(MISSING);
        request.extensions_mut().insert(peer);
        assert_eq!(service.outcome(request).await, expected);
    }
}

#[tokio::test]
async fn junk_metadata_and_unknown_fields_are_no_way_round_merged_entries() {
    for (lookup, expected) in [(by_id(), EmptyHit), (by_id().same_for_all_callers(), NegativeHit)] {
        let service = Backend::not_found().behind(&unfiltered(), lookup);
        assert_eq!(service.outcome(get(MISSING)).await, EmptyHit);
        let junk = sending(&[("x-junk", "1")], &framed(0, &message(MISSING)));
        assert_eq!(service.outcome(junk).await, expected);
        assert_eq!(service.outcome(sending(&[], &framed(0, &padded(MISSING, 50)))).await, expected);
    }
}

#[tokio::test]
async fn merged_entries_still_differ_by_declared_field_and_by_method() {
    const AVATAR: &str = "/users.v1.Users/GetAvatar";
    let id = |request: CreateUserRequest| Some(request.id);
    let lookup = grpc::unary(GET_USER, id).and_unary(AVATAR, id).same_for_all_callers();
    let service = Backend::not_found().behind(&unfiltered(), lookup);
    for expected in [EmptyHit, NegativeHit] {
        for (path, name) in [(GET_USER, "a"), (GET_USER, "b"), (AVATAR, "a")] {
            let message = CreateUserRequest { id: MISSING, name: name.into() };
            let mut request = sending(&[], &framed(0, &prost::Message::encode_to_vec(&message)));
            *request.uri_mut() = path.parse().unwrap();
            assert_eq!(service.outcome(request).await, expected);
        }
    }
}

#[tokio::test]
async fn a_key_can_come_from_metadata() {
    let lookup = grpc::metadata(GET_USER, |sent| sent.get("user-id")?.to_str().ok()?.parse().ok());
    let lookup = lookup.existence_is_public().not_found(|id| Status::not_found(format!("#{id}")));
    let (users, backend) = (filtered(), Backend::not_found());
    let service = backend.behind(&users, lookup);
    let call = |id, message: &[u8]| sending(&[("user-id", id)], &framed(0, message));

    let rejected = service.call(call("1", b"")).await;
    assert_eq!(rejected.extensions().get(), Some(&Rejected));
    assert_eq!(Status::from_header_map(rejected.headers()).unwrap().message(), "#1");
    assert_eq!(service.outcome(call("2", b"one")).await, EmptyHit);
    assert_eq!(service.outcome(call("2", b"one")).await, NegativeHit);
    assert_eq!(service.outcome(call("2", b"another")).await, EmptyHit);
    assert_eq!(service.outcome(call("me", b"")).await, EmptyHit);
    assert_eq!((backend.calls(), unreadable(&users)), (3, 1));
}

#[tokio::test]
async fn the_filter_tells_only_callers_that_an_interceptor_has_marked() {
    #[derive(Clone)]
    struct SignedIn;
    let mark = |mut request: Request<()>| {
        if request.metadata().contains_key(OWNER.0) {
            request.extensions_mut().insert(SignedIn);
        }
        Ok(request)
    };
    let refuse = |request: Request<()>| match request.extensions().get::<SignedIn>() {
        Some(_) => Ok(request),
        None => Err(Status::unauthenticated("sign in")),
    };
    let users = filtered();
    let lookup = grpc::unary(GET_USER, |request: GetUserRequest| Some(request.id));
    let stack = ServiceBuilder::new()
        .layer(InterceptorLayer::new(mark))
        .layer(users.protect(lookup.existence_known_to::<SignedIn>()))
        .layer(InterceptorLayer::new(refuse));
    let client = Client::of(serve(stack.service(Directory::new(&users).server())));

    assert_eq!(client.code_as(&[OWNER], MISSING).await, Code::NotFound);
    assert_eq!(client.code(MISSING).await, Code::Unauthenticated);
    let report = users.report();
    assert_eq!((report.total.rejected, report.total.other), (1, 1));
    assert_eq!(report.filter.unwrap().passed.get(&PassReason::Undisclosed), None, "nothing missed");
}
