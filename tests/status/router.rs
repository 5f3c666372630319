use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::routing::get;
use http::{Method, Request, Response, StatusCode};
use serde_json::Value;
use tower::ServiceExt;
use tower_miss_guard::Keyspace;
use tower_miss_guard::status::StatusPage;

use crate::site::{FLOODER, Users};

const FILES: [(&str, &str); 4] = [
    ("", "text/html; charset=utf-8"),
    ("?style", "text/css; charset=utf-8"),
    ("?script", "text/javascript; charset=utf-8"),
    ("?json", "application/json"),
];

async fn send(router: &Router, method: Method, url: &str) -> Response<String> {
    let request = Request::builder().method(method).uri(url).body(Body::empty()).unwrap();
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

async fn assert_serves_every_file(router: &Router, path: &str) {
    for (query, kind) in FILES {
        let response = send(router, Method::GET, &format!("{path}{query}")).await;
        assert_eq!(response.status(), StatusCode::OK, "{path}{query}");
        assert_eq!(response.headers()["content-type"], kind, "{path}{query}");
    }
}

#[tokio::test]
async fn the_json_has_the_report_and_advice_of_each_keyspace_in_order() {
    let users = Users::unguarded();
    let orders = Keyspace::<(i32, u64)>::builder("orders").start().unwrap();
    let page = StatusPage::new().with(&users.keyspace).with(&orders).into_router();
    users.miss(FLOODER, 200).await;

    let reading: Value =
        serde_json::from_str(send(&page, Method::GET, "/?json").await.body()).unwrap();
    let [first, second] = &reading["keyspaces"].as_array().unwrap()[..] else {
        panic!("{reading}")
    };
    assert_eq!(first["report"]["total"]["empty_hits"], 200);
    assert_eq!(first["report"]["missing"]["callers"][0]["name"], FLOODER);
    assert!(first["advice"].as_str().unwrap().contains("a filter is needed"), "{first}");
    assert_eq!(second["report"]["keyspace"], "orders");
    assert_eq!(second["report"]["total"]["calls"], 0);
}

#[tokio::test]
async fn it_works_at_the_root_and_under_any_prefix() {
    let page = Users::unguarded().page();
    assert_serves_every_file(&page, "/").await;
    for prefix in ["/status", "/status/", "/a/b.c/status"] {
        assert_serves_every_file(&Router::new().nest(prefix, page.clone()), prefix).await;
    }
    let nested = Router::new().nest_service("/status", page);
    assert_serves_every_file(&nested, "/status").await;
    assert_serves_every_file(&nested, "/status/").await;
}

#[tokio::test]
async fn it_merges_into_an_app_with_state_and_leaves_it_every_other_path() {
    let app = Router::new()
        .route("/name", get(async |State(name): State<&'static str>| name))
        .fallback(async || "fallback")
        .merge(StatusPage::new().into_router())
        .with_state("shop");
    assert_serves_every_file(&app, "/").await;
    assert_eq!(send(&app, Method::GET, "/name").await.body(), "shop");
    assert_eq!(send(&app, Method::GET, "/other").await.body(), "fallback");
}

#[tokio::test]
async fn it_is_read_only() {
    let page = Users::unguarded().page();
    for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
        let response = send(&page, method, "/?json").await;
        assert_eq!(response.status(), StatusCode::METHOD_NOT_ALLOWED);
        assert_eq!(response.headers()["allow"], "GET,HEAD");
    }
}

#[tokio::test]
async fn no_answer_may_be_stored_or_sniffed_or_run_inline_code() {
    let page = Users::unguarded().page();
    for (query, _) in FILES {
        let response = send(&page, Method::GET, &format!("/{query}")).await;
        assert_eq!(response.headers()["cache-control"], "no-store");
        assert_eq!(response.headers()["x-content-type-options"], "nosniff");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
    }
}

#[tokio::test]
async fn an_unknown_query_gets_the_page_and_is_not_echoed() {
    let page = Users::unguarded().page();
    let (plain, asked) = (send(&page, Method::GET, "/"), send(&page, Method::GET, "/?from=alert"));
    assert_eq!(plain.await.body(), asked.await.body());
}
