//! Routers that share a keyspace, and keyspaces that share a process.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use http::StatusCode;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Filter, Keyspace, NewKeys, NotStored, Source, plain};

use crate::app::{Table, ask, remembers, status, unfiltered, urls};
use crate::support::filtered;

#[tokio::test(start_paused = true)]
async fn one_routers_404_never_answers_for_another_that_shares_its_keyspace() {
    let (urls, lookup) = (urls(), by_url());
    let health = |status: StatusCode| Router::new().route("/health", get(async move || status));
    let inside = |router: Router| router.layer(urls.protect(lookup.clone()));
    let around =
        |router: Router| Router::new().fallback_service(urls.protect(lookup.clone()).layer(router));
    for mount in [&inside as &dyn Fn(_) -> _, &around] {
        for public in [Router::new(), health(StatusCode::NOT_FOUND)] {
            assert!(remembers(&mount(public), "GET /health").await);
            assert_eq!(status(&mount(health(StatusCode::OK)), "GET /health").await, 200);
        }
    }
}

/// Reads user 7 through `users`.
async fn profile(users: Keyspace<u64>, table: Table) -> StatusCode {
    let load = || table.get(7);
    users.find(&7, load).await.unwrap().map_or(StatusCode::NOT_FOUND, |_| StatusCode::OK)
}

#[tokio::test(start_paused = true)]
async fn a_row_that_another_program_inserts_shows_at_once_if_the_handler_calls_find() {
    for lookup in [by_url(), by_url().existence_is_public()] {
        let (table, urls) = (Table::with([1]), urls());
        let rows = table.clone();
        let filter = Filter::bloom(Source::keys([1]), NewKeys::Confirmed);
        let users = table.confirmed().filter(filter).start().unwrap();
        let (asked, drop_in) = (users.clone(), urls.protect(lookup));
        let app = Router::new().route("/profile", get(move || profile(asked, rows))).layer(drop_in);
        for _ in 0..30 {
            assert_eq!(status(&app, "GET /profile").await, 404);
        }
        let total = users.report().total;
        assert!(total.empty_hits > 0 && total.rejected > 0, "{total:?}");
        assert_eq!(urls.report().negative_cache.not_stored, [(NotStored::SecondHand, 30)].into());

        table.insert(7);
        assert_eq!(status(&app, "GET /profile").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn if_find_runs_on_a_spawned_task_the_row_shows_within_a_second() {
    let (table, users) = (Table::default(), unfiltered());
    let rows = table.clone();
    let handler = async move || tokio::spawn(profile(users, rows)).await.unwrap();
    let app = Router::new().route("/profile", get(handler)).layer(urls().protect(by_url()));
    assert!(remembers(&app, "GET /profile").await);

    table.insert(7);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(status(&app, "GET /profile").await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_404_after_a_lookup_that_found_its_record_is_stored_only_if_existence_is_public() {
    let users = unfiltered();
    let find = users
        .protect(plain::option())
        .layer(service_fn(async |id: u64| Ok::<_, Infallible>(Some(id))));
    let handler = async move |Path(way): Path<String>| {
        let load_many = async |ids| Ok::<_, Infallible>(ids);
        match &*way {
            "find" => _ = profile(users, Table::with([7])).await,
            "many" => _ = users.find_many([7], load_many, |&id| id).await,
            "may_exist" => _ = users.may_exist(&7).await,
            _ => _ = find.oneshot(7).await,
        }
        StatusCode::NOT_FOUND
    };
    for (lookup, is_public) in [(by_url(), false), (by_url().existence_is_public(), true)] {
        let app = Router::new().route("/{way}", get(handler.clone())).layer(urls().protect(lookup));
        for line in ["GET /find", "GET /many", "GET /may_exist", "GET /service"] {
            assert_eq!(remembers(&app, line).await, is_public, "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_in_an_unrelated_keyspace_does_not_empty_a_drop_in() {
    let (app, users) = (Router::new().layer(urls().protect(by_url())), filtered([1_u64]));
    assert!(remembers(&app, "GET /gone").await);
    users.created(&7).await.unwrap();
    users.clear().await.unwrap();
    assert!(ask(&app, "GET /gone").await.is_replayed());
}

#[tokio::test(start_paused = true)]
async fn one_layer_on_two_routers_does_not_answer_no_such_route_for_the_one_that_has_it() {
    let route = || Router::new().route("/health", get(async || "up"));
    let nested = Router::new().nest_service("/health", get(async || "up"));
    let merged = by_url().same_for_all_callers();
    for (lookup, admin) in [(by_url(), route()), (merged, route()), (by_url(), nested)] {
        let layer = urls().protect(lookup);
        assert!(remembers(&Router::new().layer(layer.clone()), "GET /health").await);
        assert_eq!(status(&admin.layer(layer), "GET /health").await, 200);
    }
}
