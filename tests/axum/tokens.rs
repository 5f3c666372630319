//! Tokens and session cookies, guarded in front of the auth layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use futures::future::join_all;
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use sha2::{Digest, Sha256};
use sqlx::SqlitePool;
use tower_miss_guard::http::Absent;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Outcome, PassReason, Source};

use crate::sqlite::{database, keyspace};
use crate::support::client::Answer;
use crate::support::site::Site;
use crate::support::table::Table;
use crate::support::{Logs, filtered};

const GOOD: (&str, &str) = ("authorization", "Bearer good");
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

fn sha256(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

fn bearer(header: &str) -> Option<[u8; 32]> {
    header.strip_prefix("Bearer ").map(sha256)
}

fn unauthorized() -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], "who are you?").into_response()
}

/// An API whose auth layer looks each token up in SQLite.
struct Api {
    site: Site,
    pool: SqlitePool,
    tokens: Keyspace<[u8; 32]>,
    auth_calls: Arc<AtomicUsize>,
}

impl Api {
    async fn start(routes: Router) -> Self {
        let pool: SqlitePool = database("CREATE TABLE tokens (digest BLOB PRIMARY KEY)").await;
        issue(&pool, "good").await;
        let tokens: Keyspace<[u8; 32]> = keyspace(&pool, "tokens", "digest").await;
        let token = tokens.header_with(AUTHORIZATION, bearer).missing_is(unauthorized());

        let auth_calls: Arc<AtomicUsize> = Arc::default();
        let calls: Arc<AtomicUsize> = auth_calls.clone();
        let auth_pool: SqlitePool = pool.clone();
        let auth = from_fn(move |request, next| {
            calls.fetch_add(1, SeqCst);
            authenticate(auth_pool.clone(), request, next)
        });
        let site = Site(routes.route_layer(auth).route_layer(token.layer()));
        Self { site, pool, tokens, auth_calls }
    }

    async fn with_one_route() -> Self {
        Self::start(Router::new().route("/me", any(async || "ada"))).await
    }
}

async fn issue(pool: &SqlitePool, token: &str) {
    let insert = sqlx::query("INSERT INTO tokens VALUES (?)").bind(sha256(token).to_vec());
    insert.execute(pool).await.unwrap();
}

async fn authenticate(pool: SqlitePool, request: Request, next: Next) -> Response {
    let header = request.headers().get(AUTHORIZATION);
    let Some(digest) = header.and_then(|header| bearer(header.to_str().ok()?)) else {
        return unauthorized();
    };
    let query = sqlx::query("SELECT 1 FROM tokens WHERE digest = ?").bind(digest.to_vec());
    match query.fetch_optional(&pool).await.unwrap() {
        Some(_) => next.run(request).await,
        None => unauthorized(),
    }
}

#[tokio::test]
async fn a_flood_of_random_tokens_gets_401_by_any_method_for_a_few_statements() {
    let api = Api::with_one_route().await;
    let flood = (0..700).map(async |number| {
        let line: String = format!("{} /me", METHODS[number % METHODS.len()]);
        api.site.ask_with(&line, &[("authorization", &format!("Bearer t{number}"))]).await
    });
    for answer in join_all(flood).await {
        assert_eq!(answer.status, 401);
        assert_eq!(answer.headers["www-authenticate"], "Bearer");
    }
    let queries: u64 = api.tokens.report().confirm.unwrap().queries;
    let statements: usize = api.auth_calls.load(SeqCst) + queries as usize;
    assert!(statements <= 70, "{statements} statements");

    for method in METHODS {
        assert_eq!(api.site.ask_with(&format!("{method} /me"), &[GOOD]).await.status, 200);
    }
}

#[tokio::test]
async fn a_new_token_works_as_soon_as_it_is_committed() {
    let api = Api::with_one_route().await;
    let new = [("authorization", "Bearer new")];
    assert!(api.site.ask_with("POST /me", &new).await.is_rejected());
    issue(&api.pool, "new").await;
    assert_eq!(api.site.ask_with("POST /me", &new).await.status, 200);
}

#[tokio::test]
async fn no_token_shows_in_a_report_or_a_log() {
    let logs = Logs::capture_debug();
    let tokens: Keyspace<String> = {
        let filter = Filter::bloom(Source::keys(["good".to_owned()]), NewKeys::Announced);
        Keyspace::builder("tokens").filter(filter).log_keys().start().unwrap()
    };
    let token = tokens.header_with(AUTHORIZATION, str::to_owned).missing_is(unauthorized());
    let site =
        Site(Router::new().route("/me", token.guard(axum::routing::get(async || unauthorized()))));
    for number in 0..500 {
        site.ask_with("GET /me", &[("authorization", &format!("hunter{}", number % 3))]).await;
    }
    let report = tokens.report();
    assert!(report.total.rejected > 400 && logs.lines_with("DEBUG") > 400, "{report:?}");
    assert!(!format!("{report:?}").contains("hunter"));
    assert_eq!(logs.lines_with("hunter"), 0);
}

#[tokio::test]
async fn the_apps_own_4xx_behind_a_good_token_is_no_miss() {
    let routes: Router = Router::new()
        .route("/404", any(async || StatusCode::NOT_FOUND))
        .route("/403", any(async || StatusCode::FORBIDDEN))
        .route("/204", any(async || (StatusCode::NO_CONTENT, axum::Extension(Absent))));
    let api = Api::start(routes).await;
    for status in [404, 403, 204] {
        assert_eq!(api.site.ask_with(&format!("GET /{status}"), &[GOOD]).await.status, status);
    }
    let total = api.tokens.report().total;
    assert_eq!((total.calls, total.storage_hits), (3, 3));
}

#[tokio::test]
async fn a_record_that_is_rejected_behind_a_good_token_counts_only_in_its_own_keyspace() {
    let users: Keyspace<u64> = filtered([1]);
    let user = users.path("id").existence_is_public();
    let api =
        Api::start(Router::new().route("/{id}", user.guard(Table::with([1_u64]).show()))).await;
    let answer: Answer = api.site.ask_with("GET /7", &[GOOD]).await;
    assert_eq!((answer.status, answer.outcome), (404, Some(Outcome::Rejected)));
    assert_eq!((api.tokens.report().total.storage_hits, users.report().total.rejected), (1, 1));
}

#[tokio::test]
async fn no_token_goes_on_uncounted_and_an_unclear_one_goes_on_counted() {
    let api = Api::with_one_route().await;
    for fields in [&[][..], &[("authorization", "")]] {
        let answer: Answer = api.site.ask_with("POST /me", fields).await;
        assert_eq!((answer.status, answer.outcome), (401, None));
    }
    assert_eq!(api.tokens.report().total.calls, 0);

    assert_eq!(api.site.ask_with("POST /me", &[("authorization", "Basic eA==")]).await.status, 401);
    assert_eq!(
        api.site.ask_with("POST /me", &[GOOD, ("authorization", "Bearer x")]).await.status,
        200
    );
    assert_eq!(api.tokens.report().filter.unwrap().passed[&PassReason::KeyUnreadable], 2);
    assert_eq!(api.auth_calls.load(SeqCst), 4);
}

#[tokio::test(start_paused = true)]
async fn a_header_is_not_percent_decoded() {
    let token = filtered([sha256("a%41")]).header_with(AUTHORIZATION, |text: &str| sha256(text));
    let layer = token.missing_is(StatusCode::UNAUTHORIZED).layer();
    let site = Site(Router::new().route("/", any(async || "in")).route_layer(layer));
    assert_eq!(site.ask_with("GET /", &[("authorization", "a%41")]).await.status, 200);
    assert_eq!(site.ask_with("GET /", &[("authorization", "aA")]).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn a_session_is_found_among_other_cookies_and_an_unknown_one_is_sent_to_sign_in() {
    let sessions: Keyspace<[u8; 32]> = filtered([sha256("a+b=")]);
    let session = sessions.cookie_with("sid", sha256).missing_is(Redirect::to("/login"));
    let site = Site(Router::new().route("/", any(async || "in")).route_layer(session.layer()));
    let status_with = async |lines: &[&str]| {
        let fields: Vec<(&str, &str)> = lines.iter().map(|&line| ("cookie", line)).collect();
        site.ask_with("POST /", &fields).await.status
    };
    let passed: [&[&str]; 6] = [
        &["sid=a+b="],
        &["xsid=x; sid=a%2Bb%3D; name=josé"],
        &["theme=dark", "sid=a+b="],
        &["sid=stale; sid=a+b="],
        &["sid="],
        &["theme=dark"],
    ];
    for lines in passed {
        assert_eq!(status_with(lines).await, 200, "{lines:?}");
    }
    for line in ["sid=x", "name=josé;sid=x", "%73id=x"] {
        assert_eq!(status_with(&[line]).await, 303, "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_answer_to_an_unknown_token_is_never_replayed() {
    let tokens: Keyspace<String> = Keyspace::builder("tokens").start().unwrap();
    let token = tokens.header_with(AUTHORIZATION, str::to_owned).missing_is(unauthorized());
    let site =
        Site(Router::new().route("/", any(async || unauthorized())).route_layer(token.layer()));
    for line in ["GET /", "GET /", "POST /"] {
        assert_eq!(site.ask_with(line, &[GOOD]).await.outcome, Some(Outcome::EmptyHit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_stays_secret_if_an_unknown_one_gets_an_empty_list() {
    let tokens: Keyspace<String> = filtered(["good".to_owned()]);
    let token = tokens.header_with(AUTHORIZATION, str::to_owned).missing_is(unauthorized());
    let site = Site(
        Router::new()
            .route("/me", any(async || "[]"))
            .route_layer(token.empty_list(|_| "[]").layer()),
    );
    for _ in 0..500 {
        site.ask_with("GET /me", &[("authorization", "hunter2")]).await;
    }
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let report = tokens.report();
    assert!(report.total.rejected > 400 && !format!("{report:?}").contains("hunter"), "{report:?}");
}
