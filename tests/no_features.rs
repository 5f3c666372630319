//! An axum app that did not enable the `axum` feature. Run it with no features.

#![cfg(not(feature = "axum"))]

mod support;

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http_body_util::Limited;
use tower::util::{MapRequestLayer, MapResponseLayer};
use tower::{Layer, ServiceExt};
use tower_miss_guard::http::{UrlPath, by_url};
use tower_miss_guard::{Keyspace, PassReason};

use self::support::client::{PROTOCOLS, request};
use self::support::{Logs, filtered, listen};

/// There is an order 7 and no user 7. `guard` is applied inside both routers.
fn shop(guard: impl Fn(Router) -> Router) -> Router {
    let answering =
        |status| guard(Router::new().route("/{id}", get(move || async move { status })));
    Router::new()
        .nest("/users", answering(StatusCode::NOT_FOUND))
        .nest("/orders", answering(StatusCode::OK))
}

#[tokio::test]
async fn inside_nested_routers_requests_pass_through_with_one_warning_for_each_lookup() {
    let logs = Logs::capture();
    let (urls, paths) = (Keyspace::urls().start().unwrap(), filtered([UrlPath::new("/orders/7")]));
    let limit_body =
        MapRequestLayer::new(|request: Request| request.map(|body| Limited::new(body, 1024)));
    let apps = [
        shop(|router| router.layer(urls.protect(by_url()))),
        shop(|router| router.layer((limit_body.clone(), urls.protect(by_url())))),
        shop(|router| router.layer(paths.protect(by_url().existence_is_public()))),
    ];
    for app in apps {
        for (line, status) in [("GET /users/7", 404), ("GET /orders/7", 200)] {
            assert_eq!(app.clone().oneshot(request(line, &[])).await.unwrap().status(), status);
        }
    }
    assert_eq!(logs.lines_with("enable the `axum` feature"), 6, "three apps of two routers each");
    assert_eq!(urls.report().negative_cache.passed[&PassReason::KeyUnreadable], 4);
}

#[tokio::test]
async fn a_layer_around_the_whole_router_works() {
    let urls = Keyspace::urls().start().unwrap();
    let app = MapResponseLayer::new(IntoResponse::into_response)
        .layer(urls.protect(by_url()).layer(shop(|router| router)));
    let (listener, server) = listen().await;
    tokio::spawn(
        axum::serve(listener, axum::ServiceExt::<Request>::into_make_service(app)).into_future(),
    );
    for protocol in PROTOCOLS {
        for (line, status) in [("GET /users/7", 404), ("GET /orders/7", 200)].repeat(2) {
            assert_eq!(protocol.ask(server, line).await.status, status);
        }
    }
    assert_eq!(urls.report().total.negative_hits, 2);
}
