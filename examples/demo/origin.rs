//! A fragile API that can be neither listed nor asked in batches.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tower::util::BoxCloneService;
use tower::{Layer, service_fn};
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::{UrlPath, by_url};

use crate::setup::{Guarded, boxed};
use crate::traffic::USERS;

pub const WORKERS: usize = 4;
pub const WORK: Duration = Duration::from_millis(40);

pub fn origin() -> Guarded {
    let workers = Arc::new(Semaphore::new(WORKERS));
    BoxCloneService::new(service_fn(move |request| answer(workers.clone(), request)))
}

/// The origin behind the drop-in. This is all that it takes.
pub fn shielded(urls: &Keyspace<UrlPath>) -> Guarded {
    boxed(urls.protect(by_url()).layer(origin()))
}

async fn answer(workers: Arc<Semaphore>, request: Request) -> Result<Response, Infallible> {
    // On a task of its own, since a real origin goes on working for a client that has gone.
    let work = tokio::spawn(async move {
        let _worker = workers.acquire().await;
        tokio::time::sleep(WORK).await;
    });
    let id = request.uri().path().strip_prefix("/users/").and_then(|id| id.parse().ok());
    let status = match (work.await, id) {
        (Err(_), _) => StatusCode::INTERNAL_SERVER_ERROR,
        (Ok(()), Some(1..=USERS)) => StatusCode::OK,
        (Ok(()), _) => StatusCode::NOT_FOUND,
    };
    Ok(status.into_response())
}
