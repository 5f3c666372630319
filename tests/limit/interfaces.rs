//! The limit through each interface.

use std::future::pending;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use http::{Request, Response, StatusCode};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Caller, Keyspace, MissLimitLayer, Outcome, plain};

use crate::support::time::{ms, secs};
use crate::support::traffic::{App, Call, Log, by_id, key_of, respond};

/// Lookups of the keys from here on never end.
pub const HANGING: u64 = 1000;

/// Other keys are missing after 100 ms, so twenty of them at once keep storage busy.
pub async fn load(key: u64) -> Result<Option<()>, &'static str> {
    if key >= HANGING {
        pending::<()>().await;
    }
    sleep(ms(100)).await;
    Ok(None)
}

/// Arms the limit, and sends 500 requests that hang if they are let in. Returns the first answer,
/// which must come after 5 s.
async fn refusal<T>(send: impl AsyncFn(u64) -> T) -> T {
    join_all((0..20).map(|key| send(key))).await;
    let began: Instant = Instant::now();
    let mut flood: FuturesUnordered<_> = (HANGING..HANGING + 500).map(|key| send(key)).collect();
    let first = tokio::time::timeout(secs(6), flood.next()).await.expect("nothing was refused");
    assert_eq!(began.elapsed().as_secs(), 5);
    first.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_layer_alone_refuses_over_http_with_a_429_that_nobody_stores() {
    let urls = Keyspace::urls().start().unwrap();
    let handler = service_fn(async |request: Request<String>| {
        load(key_of(&request).unwrap()).await.unwrap();
        respond(StatusCode::NOT_FOUND)
    });
    let client = MissLimitLayer::new(&urls, by_url()).layer(handler);
    let send = async |key: u64| client.clone().oneshot(Call::get(key).from(1).request()).await;
    let response: Response<_> = refusal(send).await.unwrap();
    assert_eq!(response.status(), StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(response.headers()["retry-after"], "5");
    assert_eq!(response.headers()["cache-control"], "no-store");
    assert_eq!(response.extensions().get(), Some(&Outcome::Refused));
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn a_grpc_call_is_refused_as_resource_exhausted() {
    use tonic::{Code, Status, body::Body};

    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    let by_id = tower_miss_guard::grpc::metadata("/a.Users/Get", |metadata| {
        metadata.get("id")?.to_str().ok()?.parse().ok()
    });
    let server = users.protect(by_id).layer(service_fn(async |request: Request<Body>| {
        load(request.headers()["id"].to_str().unwrap().parse().unwrap()).await.unwrap();
        Ok::<Response<Body>, std::convert::Infallible>(Status::not_found("").into_http())
    }));
    let call = async |id: u64| {
        let request = Request::post("/a.Users/Get").header("content-type", "application/grpc");
        let message = Body::new(http_body_util::Full::new(bytes::Bytes::from_static(&[0; 5])));
        server.clone().oneshot(request.header("id", id).body(message).unwrap()).await.unwrap()
    };
    let status: Status = Status::from_header_map(refusal(call).await.headers()).unwrap();
    assert_eq!(status.code(), Code::ResourceExhausted);
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_refuses_with_the_error_that_it_was_given() {
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    let lookup =
        plain::option().refuse_with(|| "busy").caller_from(|_: &u64| Some(Caller::named("job")));
    let service = users.protect(lookup).layer(service_fn(load));
    assert_eq!(refusal(async |key| service.clone().oneshot(key).await).await, Err("busy"));
    assert_eq!(users.report().missing.callers[0].name, "job");
}

#[tokio::test(start_paused = true)]
async fn find_limited_refuses_with_the_error_that_it_was_given() {
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    let find = async |key: u64| users.find_limited(&key, None, || "busy", || load(key)).await;
    assert_eq!(refusal(find).await, Err("busy"));
    assert_eq!(users.report().total.refused, 1);
}

#[tokio::test(start_paused = true)]
async fn a_layer_applied_twice_around_a_handler_that_calls_find_takes_one_place() {
    let users: Keyspace<u64> = Keyspace::builder("users").start().unwrap();
    let inner: Keyspace<u64> = users.clone();
    let handler = move |request: Request<String>| {
        let users: Keyspace<u64> = inner.clone();
        let other_key: u64 = key_of(&request).unwrap() * 2;
        async move {
            assert_eq!(users.find_limited(&other_key, None, || "busy", || load(0)).await, Ok(None));
            respond(StatusCode::NOT_FOUND)
        }
    };
    let layer = users.protect(by_id());
    let service = ServiceBuilder::new().layer(layer.clone()).layer(layer).service_fn(handler);
    let app: App = App::of(service).reporting(users);
    for (count, at) in [(20, secs(0)), (5, ms(200)), (200, ms(400))] {
        app.burst(count, at, |number, _| Call::missing(number).from(1));
    }
    assert_eq!(app.report_at(ms(250)).await.limit.places_taken, 5);
    let log: Log = app.finish().await;
    assert_eq!(log.served_within(secs(1)), 100.0);
}
