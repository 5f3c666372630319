//! A record is found as soon as it is made, whoever names it.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use futures::FutureExt;
use http::StatusCode;
use tokio::time::sleep;
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

use crate::app::{Table, ask, by_id, remembers, status, unfiltered, urls};
use crate::support::filtered;

const ROUTE: &str = "/items/{id}";

fn keyspaces() -> [Keyspace<u64>; 2] {
    [unfiltered(), filtered([1])]
}

async fn assert_absorbed(app: &Router) {
    ask(app, "GET /items/42").await;
    assert!(ask(app, "GET /items/42").await.outcome.unwrap().is_absorbed());
}

#[tokio::test]
async fn a_put_to_an_absent_key_reaches_the_handler_and_announces_it() {
    for items in keyspaces() {
        let app = Table::default().at(ROUTE).route_layer(items.protect(by_id(ROUTE)));
        assert_absorbed(&app).await;
        assert_eq!(status(&app, "PUT /items/042").await, 201);
        assert_eq!(status(&app, "GET /items/42").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_that_the_database_chose_is_found_whether_or_not_the_client_waits() {
    for client_waits in [true, false] {
        for items in keyspaces() {
            let table = Table::default();
            let (app, layer) = (table.at(ROUTE), items.protect(by_id(ROUTE)));
            let insert = async move || {
                table.insert(42);
                sleep(Duration::from_secs(1)).await;
                Ok::<_, StatusCode>(42)
            };
            let create = move || {
                items.creating(async move { insert().await }, |&id| id).map(|made| made.map(drop))
            };
            let app = app.route("/items", post(create)).route_layer(layer);
            assert_absorbed(&app).await;
            if client_waits {
                assert_eq!(status(&app, "POST /items").await, 200);
            } else {
                assert!(ask(&app, "POST /items").now_or_never().is_none());
                sleep(Duration::from_secs(2)).await;
            }
            assert_eq!(status(&app, "GET /items/42").await, 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_whose_client_hung_up_may_commit_after_a_later_404() {
    for items in keyspaces() {
        let table = Table::default();
        let reader = table.clone();
        let handlers = get(move || reader.status(42)).put(pending::<()>);
        let app = Router::new().route(ROUTE, handlers).route_layer(items.protect(by_id(ROUTE)));
        assert_absorbed(&app).await;
        assert!(ask(&app, "PUT /items/42").now_or_never().is_none());
        sleep(Duration::from_secs(4)).await;
        assert_eq!(status(&app, "GET /items/42").await, 404);
        table.insert(42);
        assert_eq!(status(&app, "GET /items/42").await, 200);
    }
}

#[tokio::test]
async fn a_signup_clears_the_drop_in_and_a_read_only_route_does_not() {
    let table = Table::default();
    let app = table
        .at(ROUTE)
        .route(
            "/signup",
            post(async move || {
                table.insert(42);
                StatusCode::CREATED
            }),
        )
        .route("/shops/{shop}/search", post(async || "results"))
        .layer(urls().protect(by_url().read_only_post("/v1/shops/{shop}/search")));
    let app = Router::new().nest("/v1", app);
    assert!(remembers(&app, "GET /v1/items/42").await);
    assert_eq!(status(&app, "POST /v1/shops/1/search").await, 200);
    assert_eq!(status(&app, "POST /v1/no/such/route").await, 404);
    assert!(ask(&app, "GET /v1/items/42").await.is_replayed());
    assert_eq!(status(&app, "POST /v1/signup").await, 201);
    assert_eq!(status(&app, "GET /v1/items/42").await, 200);
}

#[tokio::test(start_paused = true)]
async fn with_a_confirm_query_an_id_that_was_probed_is_found_with_no_announcement() {
    let table = Table::with(1..=1000);
    let filter =
        Filter::bloom(Source::keys(1..=1000), NewKeys::Confirmed).false_positive_rate(1e-6);
    let items = table.confirmed().filter(filter).start().unwrap();
    let app = table.at(ROUTE).route_layer(items.protect(by_id(ROUTE)));
    // The first misses of each second are checks.
    for id in 5_000_000..5_000_020 {
        assert_eq!(status(&app, &format!("GET /items/{id}")).await, 404);
    }
    assert!(ask(&app, "GET /items/1001").await.is_rejected());
    table.insert(1001);
    assert_eq!(status(&app, "GET /items/1001").await, 200);
}
