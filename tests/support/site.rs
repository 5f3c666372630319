//! A [`Table`] behind axum handlers, and ways to call a router in process.
//!
//! ```text
//! let user = table.filtered().users.path("id").existence_is_public();
//! let site = Site(Router::new().route("/users/{id}", user.guard(table.show())));
//! assert_eq!(site.status("GET /users/404").await, 404);
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::{MethodRouter, get};
use http::{Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use super::client::{Answer, Fields, request};
use super::table::{Table, TableKey};
use super::time::timed;

pub fn status_of(exists: bool) -> StatusCode {
    if exists { StatusCode::OK } else { StatusCode::NOT_FOUND }
}

/// The route's parameter `id`, whatever others it has.
#[derive(Deserialize)]
struct Id<K> {
    id: K,
}

impl<K: TableKey> Table<K> {
    /// A lookup, as a handler answers it: 200, 404, or 500 if it fails.
    pub fn status(&self, key: K) -> impl Future<Output = StatusCode> + Send + use<K> {
        let lookup = self.get(key);
        async {
            match lookup.await {
                Ok(row) => status_of(row.is_some()),
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
            }
        }
    }
}

impl<K: TableKey + DeserializeOwned> Table<K> {
    /// `GET`, which looks up the route's parameter `id`.
    pub fn show<S: Clone + Send + Sync + 'static>(&self) -> MethodRouter<S> {
        let table: Self = self.clone();
        get(move |Path(Id { id })| table.status(id))
    }

    /// `show`, and a `PUT` that inserts the row and answers 201.
    pub fn handlers<S: Clone + Send + Sync + 'static>(&self) -> MethodRouter<S> {
        let table: Self = self.clone();
        self.show().put(move |Path(Id { id })| async move {
            table.insert(id);
            StatusCode::CREATED
        })
    }

    /// `handlers` on one route, with no guard.
    pub fn at(&self, route: &str) -> Router {
        Router::new().route(route, self.handlers())
    }
}

/// A router to send requests to. A `line` is a method and a target, as in `GET /users/7`.
#[derive(Clone)]
pub struct Site(pub Router);

impl Site {
    pub fn send(&self, request: Request<String>) -> impl Future<Output = Answer> + Send + use<> {
        let response = self.0.clone().oneshot(request);
        async { Answer::read(response.await.unwrap()).await }
    }

    /// The answer, and how long it took.
    pub async fn time(&self, request: Request<String>) -> (Answer, Duration) {
        timed(self.send(request)).await
    }

    pub async fn ask_with(&self, line: &str, fields: Fields<'_>) -> Answer {
        self.send(request(line, fields)).await
    }

    pub async fn ask(&self, line: &str) -> Answer {
        self.ask_with(line, &[]).await
    }

    pub async fn status(&self, line: &str) -> u16 {
        self.ask(line).await.status
    }

    /// Asks twice, and says whether the second answer came from the negative cache.
    pub async fn remembers(&self, line: &str) -> bool {
        self.ask(line).await;
        self.ask(line).await.is_replayed()
    }

    /// The status of `/users/{id}` for the caller at `203.0.113.{caller}`, and how long it took.
    pub async fn get(&self, caller: u8, id: u64) -> (u16, Duration) {
        let address: String = format!("203.0.113.{caller}");
        let line: String = format!("GET /users/{id}");
        let (answer, took) = self.time(request(&line, &[("x-forwarded-for", &address)])).await;
        (answer.status, took)
    }
}
