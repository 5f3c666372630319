//! The guard's own statuses, and what the server's tell the miss limit.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};

use futures::future::join_all;
use http::{Request, Response, StatusCode};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::service_fn;
use tower_miss_guard::grpc::GrpcLookup;
use tower_miss_guard::lookup::{Lookup, Verdict};
use tower_miss_guard::{Keyspace, Outcome};

use crate::backend::*;
use crate::support::time::{ms, secs};

fn status_of(response: &Response<Body>) -> Status {
    Status::from_header_map(response.headers()).unwrap()
}

#[tokio::test]
async fn a_rejection_can_be_made_from_the_metadata_and_keeps_its_code() {
    let lookup = by_id().reject_with(|id, request| {
        Status::permission_denied(format!(
            "{id} {}",
            request.headers()["language"].to_str().unwrap()
        ))
    });
    let service = Backend::not_found().behind(&filtered(), lookup);
    let call = sending(&[("language", "fr")], &framed(0, &message(MISSING)));
    let status: Status = status_of(&service.call(call).await);
    assert_eq!((status.code(), status.message()), (Code::PermissionDenied, "1 fr"));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_resource_exhausted_or_the_users_own_and_counts_as_refused_further_out() {
    let own = by_id().refuse_with(|request| Status::failed_precondition(request.uri().path()));
    for (lookup, code) in [(by_id(), Code::ResourceExhausted), (own, Code::FailedPrecondition)] {
        let users: Keyspace<u64> = Keyspace::builder("users").misses_per_second(1).start().unwrap();
        let slow = service_fn(async |_: Request<Body>| {
            tokio::time::sleep(secs(1)).await;
            Ok::<Response<Body>, Infallible>(Status::not_found("").into_http())
        });
        let outer: Keyspace<u64> = unfiltered();
        let counter = tower_miss_guard::HitRateLayer::new(&outer, by_id());
        let service = tower::Layer::layer(&counter, Guarded::new(&users, lookup, slow).0);
        let flood = (1..400).map(async |id| {
            tokio::time::sleep(ms(20 * id)).await;
            let call = sending(&[("x-forwarded-for", "203.0.113.7")], &framed(0, &message(id)));
            tower::ServiceExt::oneshot(service.clone(), call).await
        });

        let mut refused: u64 = 0;
        for Ok(response) in join_all(flood).await {
            if response.extensions().get() == Some(&Outcome::Refused) {
                assert_eq!(status_of(&response.map(Body::new)).code(), code);
                refused += 1;
            }
        }
        assert!(refused > 100, "{refused}");
        assert_eq!(
            (users.report().total.refused, outer.report().total.refused),
            (refused, refused)
        );
    }
}

fn verdict_of<L>(lookup: &L, response: Response<Body>) -> Poll<Verdict>
where
    L: Lookup<Request<Body>, Response<Body>, Infallible>,
{
    let cx: &mut Context<'_> = &mut Context::from_waker(Waker::noop());
    lookup.poll_verdict(&L::State::default(), &mut Ok(L::forward(response)), cx)
}

#[test]
fn a_server_that_asks_for_fewer_calls_is_overloaded_and_one_that_times_out_has_failed() {
    let exhausted: Response<Body> = Status::resource_exhausted("").into_http();
    assert_eq!(verdict_of(&by_id(), exhausted), Poll::Ready(Verdict::Overloaded));
    for (status, verdict) in [
        (429, Verdict::Overloaded),
        (408, Verdict::Error),
        (302, Verdict::Error),
        (403, Verdict::Other),
    ] {
        let mut response: Response<Body> = Response::default();
        *response.status_mut() = StatusCode::from_u16(status).unwrap();
        assert_eq!(verdict_of(&by_id(), response), Poll::Ready(verdict), "{status}");
    }
}

#[test]
fn a_call_is_a_plain_read_if_it_is_listed_and_its_caller_and_encoding_allow_a_rejection() {
    let is_disclosed_read = |lookup: GrpcLookup<u64>, mut call: Request<Body>| {
        Lookup::<_, Response<Body>, Infallible>::is_disclosed_read(&lookup, &mut call)
    };
    assert!(is_disclosed_read(by_id(), get(MISSING)));
    assert!(!is_disclosed_read(by_id().existence_is_private(), get(MISSING)));
    assert!(!is_disclosed_read(by_id(), gzip_call()));
    assert!(!is_disclosed_read(by_id(), Request::post("/a.B/C").body(Body::empty()).unwrap()));
}
