//! A URL that was found lately skips the guards.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use http::{HeaderMap, StatusCode};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::Outcome;
use tower_miss_guard::http::by_url;

use crate::app::{Table, ask, by_id, remembers, status, unfiltered, urls};
use crate::support::client::{Answer, request};

#[tokio::test(start_paused = true)]
async fn a_deleted_record_costs_one_more_lookup_and_each_is_counted() {
    let (items, answer) = (unfiltered(), Arc::new(AtomicU16::new(200)));
    let handler = answer.clone();
    let handler = get(move || async move { StatusCode::from_u16(handler.load(SeqCst)).unwrap() });
    let app = Router::new()
        .route("/items/{id}", handler)
        .route_layer(items.protect(by_id("/items/{id}")));
    let mut outcomes = Vec::new();
    for status in [200, 200, 404, 404, 404] {
        answer.store(status, SeqCst);
        outcomes.push(ask(&app, "GET /items/1").await.outcome);
    }
    let [empty, negative] = [Outcome::EmptyHit, Outcome::NegativeHit].map(Some);
    assert_eq!(outcomes, [None, None, empty, empty, negative]);
    assert_eq!((items.report().total.lookups(), items.report().total.storage_hits), (5, 2));
}

#[tokio::test(start_paused = true)]
async fn an_owners_reads_do_not_keep_a_strangers_404_from_being_absorbed() {
    let handler = async |headers: HeaderMap| {
        if headers.contains_key("authorization") { StatusCode::OK } else { StatusCode::NOT_FOUND }
    };
    let urls = urls();
    let app = Router::new().route("/draft", get(handler)).layer(urls.protect(by_url()));
    for _ in 0..10 {
        let owners = app.clone().oneshot(request("GET /draft", &[("authorization", "owner")]));
        assert_eq!(Answer::read(owners.await.unwrap()).await.status, 200);
        assert_eq!(status(&app, "GET /draft").await, 404);
    }
    assert_eq!(urls.report().total.empty_hits, 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_url_that_was_found_is_still_announced() {
    let app = Table::with([1]).at("/items/{id}").layer(urls().protect(by_url()));
    assert_eq!(status(&app, "GET /items/1").await, 200);
    assert!(remembers(&app, "GET /items/2").await);
    status(&app, "PUT /items/1").await;
    assert!(!ask(&app, "GET /items/2").await.is_replayed());
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_limit_beneath_and_an_idle_service_keeps_no_place_in_it() {
    let origin = service_fn(async |_| http::Response::builder().body(String::new()));
    let mut service = urls().protect(by_url()).layer(ConcurrencyLimit::new(origin, 1));
    let mut other = service.clone();
    let get = || request("GET /a", &[]);
    service.call(get()).await.unwrap();

    let (holding, mut waiting) = (service.call(get()), Box::pin(service.call(get())));
    assert!((&mut waiting).now_or_never().is_none());
    holding.await.unwrap();
    assert!(waiting.now_or_never().is_some());
    assert!(other.call(get()).now_or_never().is_some());
}
