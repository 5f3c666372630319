//! An axum app behind `protect`, for what only HTTP has: callers, routes and refusals.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use http::StatusCode;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_miss_guard::Keyspace;

use crate::fixture::{MISSING, STORED};
use crate::support::client::request;

pub const FLOODER: &str = "203.0.113.9";

/// Every method on either route looks the id up, which takes `latency`.
pub fn site(users: &Keyspace<u64>, latency: Duration) -> Router {
    let show = async move |Path(id): Path<u64>| {
        sleep(latency).await;
        if id < STORED { StatusCode::OK } else { StatusCode::NOT_FOUND }
    };
    let user = users.path("id").existence_is_public();
    let handlers = || user.guard(get(show).post(show).put(show).delete(show).options(show));
    Router::new().route("/users/{id}", handlers()).route("/avatars/{id}", handlers())
}

pub fn ask(app: &Router, line: &str, caller: &str) -> impl Future<Output = u16> + use<> {
    let response = app.clone().oneshot(request(line, &[("x-forwarded-for", caller)]));
    async { response.await.unwrap().status().as_u16() }
}

/// Sends requests for distinct missing ids, all at once.
pub fn flood(app: &Router, requests: u64) -> Vec<JoinHandle<u16>> {
    let send = |id| tokio::spawn(ask(app, &format!("GET /users/{id}"), FLOODER));
    (MISSING..MISSING + requests).map(send).collect()
}

/// How many of the requests were refused.
pub async fn refusals(flood: Vec<JoinHandle<u16>>) -> u64 {
    let statuses = futures::future::try_join_all(flood).await.unwrap();
    statuses.into_iter().filter(|&status| status == 429).count() as u64
}
