//! An HTTP client for the example servers.

use axum::body::{Body, to_bytes};
use http::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::fleet::eventually;
use crate::support::Server;

pub struct Site {
    pub server: Server,
    client: Client<HttpConnector, Body>,
}

impl Site {
    pub fn start(example: &str, args: &[&str]) -> Self {
        let server = Server::start(example, args);
        Self { server, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// The status, and the body if it is JSON.
    pub async fn send(&self, method: Method, path: &str, json: &str) -> (u16, Value) {
        let request = Request::builder().method(method).uri(self.server.url(path));
        let request =
            request.header("content-type", "application/json").body(json.to_owned().into());
        let (head, body) = self.client.request(request.unwrap()).await.unwrap().into_parts();
        let body = to_bytes(Body::new(body), 1 << 20).await.unwrap();
        (head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default())
    }

    pub async fn user(&self, id: u64) -> (u16, Value) {
        self.send(Method::GET, &format!("/users/{id}"), "").await
    }

    pub async fn status(&self, id: u64) -> u16 {
        self.user(id).await.0
    }

    pub async fn stats(&self) -> Value {
        self.send(Method::GET, "/stats", "").await.1
    }

    pub async fn until_ready(&self) {
        eventually("the filter is ready", async || self.stats().await["filter_ready"] == true)
            .await;
    }
}
