//! The HTTP interface, and where the guard goes.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::report::Report;
use tower_miss_guard::{BoxError, Keyspace, note_cache_hit};

use crate::cache::Cache;
use crate::table::Table;

#[derive(Clone)]
pub struct App {
    pub users: Keyspace<i64>,
    cache: Cache,
    table: Table,
}

impl App {
    pub async fn start(cache: Cache, table: Table) -> Result<Self, BoxError> {
        let users: Keyspace<i64> =
            Keyspace::for_table(&table.pool, "users", "id").await?.name("users").start()?;
        Ok(Self { users, cache, table })
    }

    pub fn router(self) -> Router {
        let user: RouteGuard<i64> = self.users.path("id").existence_is_public().not_found(missing);
        Router::new()
            .route("/users/{id}", user.guard(get(show)))
            .route("/users", post(create))
            .route("/stats", get(stats))
            .with_state(self)
    }
}

fn user(id: i64, name: &str) -> Json<Value> {
    Json(json!({ "id": id, "name": name }))
}

fn missing(id: i64) -> Json<Value> {
    Json(json!({ "missing": id }))
}

/// A failure must never be a 404, which says that the user is missing.
fn unavailable(error: sqlx::Error) -> StatusCode {
    tracing::error!(%error, "a query failed");
    StatusCode::SERVICE_UNAVAILABLE
}

pub async fn show(State(app): State<App>, Path(id): Path<i64>) -> Result<Response, StatusCode> {
    let cached = app.cache.name(id).await;
    if let Ok(Some(name)) = &cached {
        note_cache_hit();
        return Ok(user(id, name).into_response());
    }
    let Some(name) = app.table.name(id).await.map_err(unavailable)? else {
        return Ok((StatusCode::NOT_FOUND, missing(id)).into_response());
    };
    if cached.is_ok() {
        // The cache logs its own failure, and the user is served all the same.
        let _ = app.cache.store(id, &name).await;
    }
    Ok(user(id, &name).into_response())
}

#[derive(Deserialize)]
struct NewUser {
    name: String,
}

/// No `created` is needed: the confirm query finds the new id.
async fn create(State(app): State<App>, Json(new): Json<NewUser>) -> Result<Response, StatusCode> {
    if new.name.contains('\0') {
        return Ok((StatusCode::UNPROCESSABLE_ENTITY, "a name cannot hold NUL").into_response());
    }
    let id: i64 = app.table.insert(&new.name).await.map_err(unavailable)?;
    Ok((StatusCode::CREATED, user(id, &new.name)).into_response())
}

/// The report holds clients' addresses and the ids that they asked for, so keep this route private.
async fn stats(State(app): State<App>) -> Json<Value> {
    let report: Report = app.users.report();
    let filter_ready: bool = report.filter.as_ref().is_some_and(|filter| filter.rejecting);
    Json(json!({ "filter_ready": filter_ready, "report": report }))
}
