//! The HTTP interface, and where the guard sits in it.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};
use tower_miss_guard::Keyspace;
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::http::HttpLookup;
use tower_miss_guard::report::{FilterHealth, Report};

use crate::announcer::Announcer;
use crate::auth::{SignedIn, require_token};
use crate::repository::{Error, Repository, TokenDigest, User};

#[derive(Clone)]
pub struct App {
    pub users: Keyspace<u64>,
    /// `None` without `--tokens`.
    pub tokens: Option<Keyspace<TokenDigest>>,
    pub repository: Repository,
    pub metrics: PrometheusHandle,
    /// `None` with a confirm query, which finds new users by itself.
    pub announcer: Option<Announcer>,
}

impl App {
    pub fn router(&self) -> Router {
        let user: RouteGuard<u64> = self.users.path("id").existence_is_public().not_found(missing);
        // With announced ids 404s are remembered, and here none depends on a header or an address.
        let user: RouteGuard<u64> = user.adjust(HttpLookup::same_for_all_callers);
        let public: Router = Router::new()
            // PUT creates the user if need be, so it never misses.
            .route("/users/{id}", user.guard(get(show)).put(replace))
            .route("/users", post(create))
            .route("/stats", get(stats))
            .route("/metrics", get(metrics))
            .with_state(self.clone());
        let Some(tokens) = &self.tokens else { return public };
        let private: Router = Router::new().route("/me", any(me));
        public.merge(require_token(private, tokens, self.repository.clone()))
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
    let user: User = app.write(app.repository.clone().insert(name)).await?;
    let location = [(LOCATION, format!("/users/{}", user.id))];
    Ok((StatusCode::CREATED, location, Json(user)).into_response())
}

async fn me(Extension(SignedIn(id)): Extension<SignedIn>) -> Json<Value> {
    Json(json!({ "id": id }))
}

/// The top level describes the users' keyspace, but its two counts of queries include the tokens'.
async fn stats(State(app): State<App>) -> Json<Value> {
    let users: Report = app.users.report();
    let mut stats: Value = summary(&users);
    let mut confirm_queries: Option<u64> = users.confirm.map(|confirm| confirm.queries);
    if let Some(tokens) = &app.tokens {
        let tokens: Report = tokens.report();
        stats["tokens"] = summary(&tokens);
        if let Some(confirm) = tokens.confirm {
            confirm_queries = Some(confirm_queries.unwrap_or(0) + confirm.queries);
        }
    }
    stats["confirm_queries"] = json!(confirm_queries);
    stats["storage_queries"] = json!(app.repository.queries() + confirm_queries.unwrap_or(0));
    Json(stats)
}

/// Not the whole report, which also holds ids that other clients asked for.
fn summary(report: &Report) -> Value {
    let filter: Option<&FilterHealth> = report.filter.as_ref();
    json!({
        "filter_ready": filter.is_some_and(|filter| filter.rejecting),
        "filter_rebuilds": filter.map(|filter| filter.rebuilds),
        "problem": problem(report),
        "lookups": report.total,
        "alarm": report.alarm,
        "feed": report.feed,
        "limit": report.limit,
    })
}

/// Why the table is not fully protected, such as that it does not exist yet.
fn problem(report: &Report) -> Option<&str> {
    let filter: &FilterHealth = report.filter.as_ref()?;
    if !filter.rejecting {
        return Some(filter.rebuild_error.as_deref().unwrap_or("the filter is not ready"));
    }
    // Its `last_error` says more, but may quote an id.
    if report.confirm.as_ref().is_some_and(|confirm| !confirm.available) {
        return Some("the confirm query fails or is not trusted; see the log");
    }
    None
}

async fn metrics(State(app): State<App>) -> impl IntoResponse {
    app.users.export_metrics();
    if let Some(tokens) = &app.tokens {
        tokens.export_metrics();
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], app.metrics.render())
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, message) = match &self {
            Self::IdOutOfRange => (StatusCode::BAD_REQUEST, self.to_string()),
            // Never a 404 or a 401: the guard would take that for a missing user or token.
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed".into())
            }
        };
        (status, Json(json!({ "error": message }))).into_response()
    }
}
