//! Routes over the table in memory, for callers that can be told apart.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::{MethodRouter, get};
use http::{Request, StatusCode};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::support::client::{Answer, request};
use crate::table::Table;

pub fn status_of(exists: bool) -> StatusCode {
    if exists { StatusCode::OK } else { StatusCode::NOT_FOUND }
}

pub fn show(table: &Table<u64>) -> MethodRouter {
    let table = table.clone();
    get(async move |Path(id)| status_of(table.get(id).await.unwrap().is_some()))
}

pub struct Site(pub Router);

impl Site {
    /// The answer, and how long it took.
    pub async fn time(&self, request: Request<String>) -> (Answer, Duration) {
        let began = Instant::now();
        let answer = Answer::read(self.0.clone().oneshot(request).await.unwrap()).await;
        (answer, began.elapsed())
    }

    pub async fn ask(&self, line: &str) -> Answer {
        self.time(request(line, &[])).await.0
    }

    /// The status of `/users/{id}` for one of several callers, and how long it took.
    pub async fn get(&self, caller: u8, id: u64) -> (u16, Duration) {
        let fields = [("x-forwarded-for", &*format!("203.0.113.{caller}"))];
        let (answer, took) = self.time(request(&format!("GET /users/{id}"), &fields)).await;
        (answer.status, took)
    }
}
