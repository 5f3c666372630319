//! Two instances behind a real nginx, which takes an instance out of service for a 503.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;
use tower::ServiceBuilder;
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::{UrlPath, by_url};

use crate::interfaces::{HANGING, load};
use crate::nginx::Nginx;
use crate::support::client::{Answer, Client, request};
use crate::support::serve;
use crate::support::time::secs;
use crate::support::traffic::key_of;

const FLOODER: &str = "203.0.113.1";
const REGULAR: &str = "203.0.113.2";

/// Its home page is its name. With `refuses_with_503`, it changes the status of the guard's refusals.
async fn instance(name: &'static str, refuses_with_503: bool) -> (Keyspace<UrlPath>, SocketAddr) {
    let urls: Keyspace<UrlPath> = Keyspace::urls().start().unwrap();
    let service = ServiceBuilder::new()
        .map_response(move |mut response: Response<_>| {
            if refuses_with_503 && response.status() == StatusCode::TOO_MANY_REQUESTS {
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            }
            response
        })
        .layer(urls.protect(by_url()))
        .service_fn(move |request: Request<Incoming>| async move {
            let mut response: Response<String> = Response::new(name.to_owned());
            if let Some(key) = key_of(&request) {
                load(key).await.unwrap();
                *response.status_mut() = StatusCode::NOT_FOUND;
            }
            Ok::<Response<String>, Infallible>(response)
        });
    (urls, serve(service).await)
}

/// What a regular is answered, ten times, once both instances have refused requests of a flood.
async fn home_pages_after_refusals(refuses_with_503: bool) -> Vec<Answer> {
    let (first, first_address) = instance("first", refuses_with_503).await;
    let (second, second_address) = instance("second", refuses_with_503).await;
    let nginx: Nginx = Nginx::start(
        &format!("upstream app {{ server {first_address}; server {second_address}; }}"),
        "proxy_pass http://app; proxy_next_upstream error timeout http_503;",
    );
    let client: Client = Client::new(nginx.address);
    let get = |path: String, caller: &str| {
        client.answer(request(&format!("GET /{path}"), &[("x-forwarded-for", caller)]))
    };

    join_all((0..40).map(|key| get(format!("{key}"), FLOODER))).await;
    let mut flood: FuturesUnordered<_> =
        (HANGING..HANGING + 300).map(|key| get(format!("{key}"), FLOODER)).collect();
    // More answers than the instance that refused most has given, so each has been heard.
    let mut answers: u64 = 0;
    while answers <= first.report().limit.refused.max(second.report().limit.refused) {
        let answer: Answer = flood.next().await.unwrap();
        assert!(answer.status == 429 || refuses_with_503, "{answer:?}\n{}", nginx.log());
        answers += 1;
    }

    let mut pages: Vec<Answer> = Vec::new();
    for _ in 0..10 {
        pages.push(get(String::new(), REGULAR).await);
    }
    pages
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn refusals_take_neither_instance_out_of_service() {
    let both =
        async { tokio::join!(home_pages_after_refusals(false), home_pages_after_refusals(true)) };
    let (pages, with_503s) = timeout(secs(50), both).await.expect("the flood was refused");

    assert!(pages.iter().all(|page| page.status == 200), "{pages:?}");
    let instances: BTreeSet<&Bytes> = pages.iter().map(|page| &page.body).collect();
    assert_eq!(instances.len(), 2);
    assert!(with_503s.iter().all(|page| page.status == 502), "{with_503s:?}");
}
