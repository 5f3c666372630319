//! Routers of axum 0.7, whose types the crate does not know.

use axum_07::Router;
use axum_07::extract::Request;
use axum_07::routing::get;
use http::StatusCode;
use http_body_util::Limited;
use tower::ServiceExt;
use tower::util::MapRequestLayer;
use tower_miss_guard::http::{UrlPath, by_url};

use crate::app::urls;
use crate::support::client::request;
use crate::support::{Logs, filtered};

#[tokio::test(start_paused = true)]
async fn one_layer_in_two_nested_routers_behind_a_body_limit_shares_no_404_and_warns_once() {
    let limit_body =
        MapRequestLayer::new(|request: Request| request.map(|body| Limited::new(body, 1024)));
    for nest in [Router::nest, Router::nest_service] {
        for layer in [
            urls().protect(by_url()),
            urls().protect(by_url().same_for_all_callers()),
            filtered([UrlPath::new("/orders/7")]).protect(by_url().existence_is_public()),
        ] {
            let logs = Logs::capture();
            let answering = |status| {
                let router = Router::new().route("/:id", get(async move || status));
                router.layer((limit_body.clone(), layer.clone()))
            };
            let app = nest(Router::new(), "/users", answering(StatusCode::NOT_FOUND));
            let app: Router = nest(app, "/orders", answering(StatusCode::OK));
            for (line, status) in [("GET /users/7", 404), ("GET /orders/7", 200)].repeat(2) {
                assert_eq!(app.clone().oneshot(request(line, &[])).await.unwrap().status(), status);
            }
            assert_eq!(logs.lines_with("use axum 0.8"), 1);
        }
    }
}
