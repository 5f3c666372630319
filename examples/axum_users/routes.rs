//! The HTTP interface, and where the guard sits in it.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::HttpLookup;

use crate::announcer::Announcer;
use crate::repository::{Error, Repository, User};

#[derive(Clone)]
pub struct App {
    pub users: Keyspace<u64>,
    pub repository: Repository,
    pub metrics: PrometheusHandle,
    /// `None` with a confirm query, which finds new users by itself.
    pub announcer: Option<Announcer>,
}

impl App {
    pub fn router(&self) -> Router {
        let user = self.users.path("id").existence_is_public().not_found(missing);
        // With announced ids 404s are remembered, and here none depends on a header or an address.
        let user = user.adjust(HttpLookup::same_for_all_callers);
        Router::new()
            // PUT creates the user if need be, so it never misses.
            .route("/users/{id}", user.guard(get(show)).put(replace))
            .route("/users", post(create))
            .route("/stats", get(stats))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    async fn write<W>(&self, write: W) -> Result<User, Error>
    where
        W: Future<Output = Result<User, Error>> + Send + 'static,
    {
        match &self.announcer {
            None => write.await,
            Some(announcer) => announcer.write(write).await,
        }
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// The handler and the guard both answer with this, so a client cannot tell which did.
fn missing(id: u64) -> Json<Value> {
    Json(json!({ "error": "no such user", "id": id }))
}

async fn show(State(app): State<App>, Path(id): Path<u64>) -> Result<Response, Error> {
    Ok(match app.repository.find(id).await? {
        Some(user) => Json(user).into_response(),
        None => (StatusCode::NOT_FOUND, missing(id)).into_response(),
    })
}

async fn replace(
    State(app): State<App>,
    Path(id): Path<u64>,
    Json(Named { name }): Json<Named>,
) -> Result<Json<User>, Error> {
    app.write(app.repository.clone().replace(User { id, name })).await.map(Json)
}

async fn create(
    State(app): State<App>,
    Json(Named { name }): Json<Named>,
) -> Result<Response, Error> {
    let user = app.write(app.repository.clone().insert(name)).await?;
    let location = [(LOCATION, format!("/users/{}", user.id))];
    Ok((StatusCode::CREATED, location, Json(user)).into_response())
}

/// Counts only: the whole report also holds keys that other clients asked for.
async fn stats(State(app): State<App>) -> Json<Value> {
    let report = app.users.report();
    let filter = report.filter.as_ref();
    let confirm_queries = report.confirm.map(|confirm| confirm.queries);
    Json(json!({
        "filter_ready": filter.is_some_and(|filter| filter.rejecting),
        "filter_rebuilds": filter.map(|filter| filter.rebuilds),
        "storage_queries": app.repository.queries() + confirm_queries.unwrap_or(0),
        "confirm_queries": confirm_queries,
        "lookups": report.total,
        "alarm": report.alarm,
        "feed": report.feed,
        "limit": report.limit,
    }))
}

async fn metrics(State(app): State<App>) -> impl IntoResponse {
    app.users.export_metrics();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], app.metrics.render())
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, message) = match &self {
            Self::IdOutOfRange => (StatusCode::BAD_REQUEST, self.to_string()),
            // Never a 404: the guard would take that for a missing user.
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed".into())
            }
        };
        (status, Json(json!({ "error": message }))).into_response()
    }
}
