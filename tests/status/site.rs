//! A guarded service to send misses to, and a server for its page.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use http::{Request, StatusCode};
use tower::ServiceExt;
use tower_miss_guard::axum::path_param;
use tower_miss_guard::status::StatusPage;
use tower_miss_guard::{Caller, Keyspace};

use crate::support::serve;

pub const FLOODER: &str = "203.0.113.66";

/// Only `ada` exists. A request names its caller in a header.
pub struct Site(Router);

impl Site {
    pub fn new(users: &Keyspace<String>) -> Self {
        Self::with_parameter(users, "name")
    }

    pub fn with_parameter(users: &Keyspace<String>, parameter: &'static str) -> Self {
        let show = async |Path(name): Path<String>| {
            if name == "ada" { StatusCode::OK } else { StatusCode::NOT_FOUND }
        };
        let path = format!("/users/{{{parameter}}}");
        let lookup = path_param(&path, parameter)
            .existence_is_public()
            .caller_from(|headers, _| headers.get("x-caller").map(Caller::named));
        let route = get(show).route_layer(users.protect(lookup));
        Self(Router::new().route(&path, route))
    }

    pub async fn get(&self, caller: &str, name: &str) -> StatusCode {
        let request = Request::get(format!("/users/{name}")).header("x-caller", caller);
        self.0.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status()
    }

    /// Asks for names that do not exist, and that never repeat.
    pub async fn flood(&self, requests: u32) {
        for _ in 0..requests {
            let status = self.get(FLOODER, &fastrand::u64(..).to_string()).await;
            assert_eq!(status, StatusCode::NOT_FOUND);
        }
    }
}

pub fn unguarded() -> Keyspace<String> {
    Keyspace::builder("users").start().unwrap()
}

pub fn page_of(users: &Keyspace<String>) -> Router {
    StatusPage::new().with(users).into_router()
}

pub async fn url_of(router: Router) -> String {
    format!("http://{}", serve(router).await)
}
