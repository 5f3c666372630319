//! A reqwest client behind the drop-in and the miss limit, through `tower-reqwest`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use futures::future::join_all;
use http::{Method, Request, StatusCode, Uri};
use http_body_util::BodyExt;
use reqwest::Body;
use tokio::net::TcpListener;
use tower::{ServiceBuilder, ServiceExt};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{BoxError, Keyspace, Outcome};
use tower_reqwest::HttpClientLayer;

/// Serves a site with only `/users/1`, and counts the requests that it gets.
async fn origin() -> (SocketAddr, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let site = Router::new().fallback(async move |method: Method, url: Uri| {
        counted.fetch_add(1, SeqCst);
        match (method, url.path()) {
            (Method::POST, _) => (StatusCode::CREATED, "made"),
            (_, "/users/1") => (StatusCode::OK, "ada"),
            _ => (StatusCode::NOT_FOUND, "no such user"),
        }
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, site).into_future());
    (address, calls)
}

/// The environment may name a proxy, which must not get these requests.
fn direct_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

#[tokio::test]
async fn a_404_is_replayed_with_its_body_until_a_write() -> Result<(), BoxError> {
    let (origin, calls) = origin().await;
    let api = Keyspace::urls().negative_ttl(Duration::from_secs(3600)).start()?;
    let client = ServiceBuilder::new()
        .layer(api.protect(by_url()))
        .layer(HttpClientLayer)
        .service(direct_client());

    for (method, path, status, text, total_calls) in [
        (Method::GET, "/users/1", 200, "ada", 1),
        (Method::GET, "/users/1", 200, "ada", 2),
        (Method::GET, "/users/2", 404, "no such user", 3),
        (Method::GET, "/users/2", 404, "no such user", 3),
        (Method::POST, "/users", 201, "made", 4),
        (Method::GET, "/users/2", 404, "no such user", 5),
    ] {
        let request = Request::builder().method(method).uri(format!("http://{origin}{path}"));
        let response = client.clone().oneshot(request.body(Body::default())?).await?;
        // As reqwest's own response, it has `text` and `json`.
        let response = reqwest::Response::from(response.map(Body::wrap));
        assert_eq!((response.status().as_u16(), &*response.text().await?), (status, text));
        assert_eq!(calls.load(SeqCst), total_calls, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn misses_beyond_a_quota_are_refused_without_being_sent() -> Result<(), BoxError> {
    let (origin, calls) = origin().await;
    let api = Keyspace::urls().misses_per_second(5).start()?;
    let client = ServiceBuilder::new()
        .layer(api.protect(by_url()))
        .layer(HttpClientLayer)
        .service(direct_client());
    let get = async |id: usize| {
        let request = Request::get(format!("http://{origin}/users/{id}")).body(Body::default());
        let (head, body) = client.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
        body.collect().await.unwrap();
        (head.status.as_u16(), head.extensions.get().copied())
    };

    // The limit holds back only a caller who has been missing.
    let mut unknown = 2..;
    for id in unknown.by_ref().take(6) {
        assert_eq!(get(id).await.0, 404);
    }
    let before = calls.load(SeqCst);
    let answers = join_all(unknown.take(400).map(get)).await;

    let count = |answer| answers.iter().filter(|&&other| other == answer).count();
    let (sent, refused) =
        (count((404, Some(Outcome::EmptyHit))), count((429, Some(Outcome::Refused))));
    assert_eq!((sent, sent + refused), (calls.load(SeqCst) - before, answers.len()));
    assert!(sent > 0 && refused > sent, "{sent} were sent and {refused} refused");
    assert_eq!(get(1).await.0, 200);
    Ok(())
}
