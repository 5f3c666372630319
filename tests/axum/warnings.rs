//! The usual mistakes hide no record, and each is reported once with what to do.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::Request;
use tower::{Layer, ServiceExt};
use tower_miss_guard::axum::{path_param, query_param};
use tower_miss_guard::http::HttpLookup;

use crate::app::{Table, ask, by_id, status};
use crate::support::{Logs, filtered};

const ROUTE: &str = "/users/{id}";

/// Its filter lacks user 7, so a 200 shows that the request passed through.
fn guarded(route: &str, lookup: HttpLookup<u64>) -> Router {
    let app = Router::new().route(route, get(async || "found"));
    app.route_layer(filtered([1]).protect(lookup.existence_is_public()))
}

async fn assert_warned_once(logs: &Logs, app: &Router, line: &str, advice: &str) {
    for _ in 0..1100 {
        assert_eq!(status(app, line).await, 200);
    }
    assert_eq!((logs.lines_with("WARN"), logs.lines_with(advice)), (1, 1), "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_path_parameter_that_the_route_lacks_is_reported_at_start_up() {
    let logs = Logs::capture();
    let app = guarded(ROUTE, path_param(ROUTE, "user_id"));
    assert_eq!(logs.lines_with("WARN"), 1);
    assert_warned_once(&logs, &app, "GET /users/7", "the route has no `{user_id}`").await;
}

#[tokio::test(start_paused = true)]
async fn a_parameter_that_the_router_names_differently_is_reported_at_the_first_request() {
    let (logs, app) = (Logs::capture(), guarded("/users/{user_id}", by_id(ROUTE)));
    ask(&app, "GET /users/7").await;
    assert_eq!(logs.lines_with("/users/{user_id}"), 1);
    assert_warned_once(&logs, &app, "GET /users/7", "name their parameters differently").await;
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_route_or_query_parameter_or_a_wrong_key_type_hides_no_record() {
    let cases = [
        (guarded("/users", query_param("/users", "ID")), "GET /users?id=7"),
        (guarded(ROUTE, by_id(ROUTE)), "GET /users/ada"),
        (guarded(ROUTE, by_id("/user/{id}")), "GET /users/7"),
    ];
    for (app, line) in cases {
        assert_eq!(status(&app, line).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_route_is_not_called_misspelt_nor_junk_ids_a_wrong_key_type() {
    let logs = Logs::capture();
    let app = Table::with([1]).at(ROUTE).merge(Table::with([1]).at("/orders/{id}"));
    let app = app.route("/users/@{name}", get(async || "found"));
    let app = app.route_layer(filtered([1]).protect(by_id(ROUTE)));
    ask(&app, "GET /users/@ada").await;
    for line in [["GET /orders/1"].repeat(5000), ["GET /users/junk"].repeat(200)].concat() {
        ask(&app, line).await;
    }
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(ask(&app, "GET /users/7").await.is_rejected());
    // The alarm may sound for the junk. The lookup itself must say nothing.
    assert_eq!(logs.lines_with("tower_miss_guard::protocols"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_route_too_vague_for_the_filter_is_reported() {
    let (logs, app) =
        (Logs::capture(), Router::new().nest("/users", guarded("/{id}", by_id("/{id}"))));
    assert_warned_once(&logs, &app, "GET /users/7", "give the lookup the full route").await;
}

#[tokio::test(start_paused = true)]
async fn a_streamed_not_found_answer_is_reported() {
    let stream = |_| Body::from_stream(futures::stream::pending::<std::io::Result<String>>());
    let (logs, app) = (Logs::capture(), guarded(ROUTE, by_id(ROUTE).not_found(stream)));
    assert_warned_once(&logs, &app, "GET /users/7", "complete at once").await;
}

#[tokio::test(start_paused = true)]
async fn a_typed_layer_outside_the_router_is_reported() {
    let logs = Logs::capture();
    let app = filtered([1]).protect(by_id(ROUTE)).layer(Table::with([7]).at(ROUTE));
    for _ in 0..3 {
        let request = Request::get("/users/7").body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), 200);
    }
    assert_eq!(logs.lines_with("Router::route_layer"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_right_set_up_is_silent_whatever_else_is_asked_for() {
    let logs = Logs::capture();
    let app = Table::with([1]).at(ROUTE).merge(Table::default().at("/orders/{id}"));
    let app = app.layer(filtered([1]).protect(by_id(ROUTE)));
    for line in ["GET /nowhere", "GET /orders/1", "GET /users/1", "GET /users/junk"].repeat(600) {
        ask(&app, line).await;
    }
    assert_eq!(logs.lines_with("WARN"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_query_parameter_is_reported_and_sooner_if_requests_have_one_like_it() {
    for (line, silent_for) in [("GET /users?author=7", 9), ("GET /users?by=7", 999)] {
        let logs = Logs::capture();
        let app = guarded("/users", query_param("/users", "auhtor"));
        for _ in 0..silent_for {
            ask(&app, line).await;
        }
        assert_eq!(logs.lines_with("WARN"), 0);
        ask(&app, line).await;
        assert_eq!(logs.lines_with("WARN"), 1);
        assert_warned_once(&logs, &app, line, "the query parameter `auhtor`").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_parameter_that_has_come_once_even_blank_is_not_called_misspelt() {
    let logs = Logs::capture();
    let app = guarded("/users", query_param("/users", "author"));
    ask(&app, "GET /users?author=").await;
    for _ in 0..100 {
        ask(&app, "GET /users?authors=7").await;
    }
    assert_eq!(logs.lines_with("WARN"), 0, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_serves_requests_from_which_no_key_can_be_read_is_reported() {
    let logs = Logs::capture();
    let app = guarded(ROUTE, by_id(ROUTE));
    assert_warned_once(&logs, &app, "GET /users/usr_7", "no key can be read").await;
}
