//! Guards that are put on a route's handlers, with no route string.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use http::{Method, StatusCode};
use tokio::time::sleep;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Outcome, Source};

use crate::app::{Table, ask, remembers, status, unfiltered};
use crate::support::{Logs, filtered};

/// Every rejection that may be a check is one.
fn always_checked(keys: impl IntoIterator<Item = u64>) -> Keyspace<u64> {
    let filter = Filter::bloom(Source::keys(keys), NewKeys::Announced).false_positive_rate(1e-9);
    Keyspace::builder("records").filter(filter.check_one_in(1)).start().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_guard_acts_on_its_own_handlers_however_they_are_nested() {
    for nest in [Router::nest, Router::nest_service] {
        let (users, user) = (Table::with([1]), filtered([1]).path("id").existence_is_public());
        let guarded = || Router::new().route("/{id}", user.guard(users.handlers()));
        let app = nest(Table::with([7]).at("/orders/{id}"), "/users", guarded());
        let app = nest(app, "/orgs/{org}/users", guarded());

        for (prefix, new) in [("/users", 7), ("/orgs/3/users", 8)] {
            assert_eq!(status(&app, &format!("GET {prefix}/001")).await, 200);
            assert!(ask(&app, &format!("GET {prefix}/{new}")).await.is_rejected());
            assert_eq!(status(&app, "GET /orders/7").await, 200);
            assert_eq!(status(&app, &format!("PUT {prefix}/{new}")).await, 201);
            assert_eq!(status(&app, &format!("GET {prefix}/{new}")).await, 200);
        }
        assert_eq!(users.lookups(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn one_guard_on_two_routes_shares_no_404_between_them() {
    let user = unfiltered().path("id").existence_is_public();
    let user = user.adjust(|lookup| lookup.same_for_all_callers());
    let app = Router::new()
        .route("/users/{id}", user.guard(Table::with([7]).handlers()))
        .route("/users/{id}/avatar", user.guard(Table::default().handlers()));
    assert!(remembers(&app, "GET /users/7/avatar").await);
    assert_eq!(status(&app, "GET /users/7").await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_parameter_hides_no_record_and_is_reported_once() {
    for (name, warnings) in [("user_id", 1), ("id", 0)] {
        let (logs, user) = (Logs::capture(), filtered([1]).path(name).existence_is_public());
        let app = Router::new().route("/users/{id}", user.guard(Table::with([7]).handlers()));
        assert_eq!(status(&app, "GET /users/junk").await, 400);
        for _ in 0..3 {
            assert_eq!(status(&app, "GET /users/7").await == 200, name == "user_id");
        }
        let said = (logs.lines_with("WARN"), logs.lines_with("the route has no `{user_id}`"));
        assert_eq!(said, (warnings, warnings), "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_can_be_all_of_the_paths_parameters() {
    let issue = filtered([("tower".to_owned(), 7_u64)]).whole_path().existence_is_public();
    let issue = issue.not_found(|(repo, number)| format!("no {repo}#{number}"));
    let issues = Router::new().route("/issues/{number}", issue.guard(get(async || "found")));
    let app = Router::new().nest("/repos/{repo}", issues);
    assert_eq!(status(&app, "GET /repos/t%6Fwer/issues/7").await, 200);
    let missing = ask(&app, "GET /repos/axum/issues/7").await;
    assert_eq!((missing.status, missing.body), (404, "no axum#7".into()));
}

#[tokio::test(start_paused = true)]
async fn a_guard_tells_only_its_audience() {
    #[derive(Clone)]
    struct SignedIn;

    let users = filtered([1_u64]);
    let refusing = || get(async || StatusCode::UNAUTHORIZED);
    let members = users.path("id").existence_known_to::<SignedIn>();
    let private = users.path("id").existence_is_private();
    let app = Router::new()
        .route("/members/{id}", members.guard(refusing()))
        .route("/private/{id}", private.guard(refusing()));
    let signed_in = app.clone().layer(Extension(SignedIn));
    assert_eq!(status(&app, "GET /members/7").await, 401);
    assert!(ask(&signed_in, "GET /members/7").await.is_rejected());
    assert_eq!(status(&signed_in, "GET /private/7").await, 401);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_write_gets_its_401_where_only_reads_are_public() {
    #[derive(Clone)]
    struct SignedIn;

    let user = filtered([1_u64]).path("id").existence_is_public().must_exist_for([Method::DELETE]);
    let user = user.reject_writes_only_with::<SignedIn>();
    let handlers = get(async || "found").delete(async || StatusCode::UNAUTHORIZED);
    let app = Router::new().route("/users/{id}", user.guard(handlers));
    assert!(ask(&app, "GET /users/7").await.is_rejected());
    assert_eq!(status(&app, "DELETE /users/7").await, 401);
    assert!(ask(&app.layer(Extension(SignedIn)), "DELETE /users/7").await.is_rejected());
}

#[tokio::test(start_paused = true)]
async fn a_key_is_not_taken_for_missing_when_a_guard_beneath_rejects_another() {
    let existing = async |ids: Vec<u64>| Ok::<_, Infallible>(ids);
    let filter = Filter::bloom(Source::keys([1]), NewKeys::Confirmed).check_one_in(0);
    let articles = Keyspace::builder("articles").filter(filter).confirm(existing).start().unwrap();
    let article = articles.path("article").existence_is_public();
    let comment = filtered([1_u64]).path("comment").existence_is_public();
    let handlers = article.guard(comment.guard(get(async || "found")));
    let app = Router::new().route("/articles/{article}/comments/{comment}", handlers);
    // Too few for a debt, which would send the article to the query.
    for comment in 2..8 {
        assert_eq!(status(&app, &format!("GET /articles/1/comments/{comment}")).await, 404);
    }
    let report = articles.report();
    assert_eq!((report.missing.top.len(), report.confirm.unwrap().queries), (0, 0));
}

/// Author 1 has an article, and so has the list with no filter.
fn articles(authors: &Keyspace<u64>) -> Router {
    let list = async |Query(query): Query<HashMap<String, String>>| {
        Json(Vec::from_iter(query.get("author").is_none_or(|id| id == "1").then_some("hello")))
    };
    let by_author = authors.query("author").existence_is_public().empty_list(|_| Json([0; 0]));
    Router::new().route("/articles", by_author.guard(get(list)))
}

#[tokio::test(start_paused = true)]
async fn a_list_filtered_by_a_missing_key_is_empty_and_no_check_takes_that_for_a_record() {
    let authors = always_checked([1]);
    let app = articles(&authors);
    for outcome in [Outcome::Other, Outcome::Rejected] {
        let answer = ask(&app, "GET /articles?author=7").await;
        assert_eq!((answer.status, answer.body, answer.outcome), (200, "[]".into(), Some(outcome)));
        assert_eq!(answer.headers["content-type"], "application/json");
    }
    for line in ["GET /articles?author=1", "GET /articles", "GET /articles?tag=7"] {
        assert_eq!(ask(&app, line).await.body, r#"["hello"]"#, "{line}");
    }
    sleep(Duration::from_secs(10)).await;

    let (report, may_exist) = (authors.report(), authors.may_exist(&7).await);
    let filter = report.filter.unwrap();
    assert_eq!((filter.wrong_rejections, filter.rejecting, may_exist), (0, true, false));
    assert_eq!((report.total.calls, report.total.storage_hits), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn an_empty_list_from_before_the_first_scan_does_not_make_its_key_known() {
    let scan = async |mut sink: tower_miss_guard::KeySink<u64>| {
        sleep(Duration::from_secs(5)).await;
        sink.push(&1).await;
        Ok::<_, std::convert::Infallible>(())
    };
    let filter = Filter::bloom(scan, NewKeys::Announced).false_positive_rate(1e-9).check_one_in(0);
    let authors = Keyspace::builder("authors").filter(filter).start().unwrap();
    let app = articles(&authors);
    assert!(!ask(&app, "GET /articles?author=7").await.is_rejected());
    authors.ready().await;
    assert!(ask(&app, "GET /articles?author=7").await.is_rejected());
}

fn writes(table: &Table) -> MethodRouter {
    let rows = table.clone();
    let change = move |Path(id)| rows.status(id);
    table.handlers().post(change.clone()).delete(change).patch(async || StatusCode::NO_CONTENT)
}

#[tokio::test(start_paused = true)]
async fn a_write_is_rejected_only_if_its_record_is_said_to_have_to_exist() {
    let (table, article) = (Table::with([1]), filtered([1]).path("id").existence_is_public());
    let app = Router::new()
        .route("/articles/{id}", article.must_exist_for([Method::DELETE]).guard(writes(&table)))
        .route("/favorite/{id}", article.must_exist_for([Method::POST]).guard(writes(&table)));

    for line in ["DELETE /articles/7", "POST /favorite/7"] {
        let answer = ask(&app, line).await;
        assert!(answer.status == 404 && answer.is_rejected(), "{line}");
    }
    assert_eq!(table.lookups(), 0);
    for (line, answer) in [
        ("POST /favorite/1", 200),
        ("DELETE /articles/1", 200),
        ("POST /articles/7", 404),
        ("DELETE /favorite/7", 404),
        ("PATCH /articles/8", 204),
        ("PUT /articles/7", 201),
        ("POST /favorite/7", 200),
    ] {
        let got = ask(&app, line).await;
        assert_eq!((got.status, got.is_rejected()), (answer, false), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_rejected_for_a_caller_who_may_not_be_told() {
    let article = filtered([1_u64]).path("id").existence_is_private();
    let refuse = post(async || StatusCode::UNAUTHORIZED);
    let app = Router::new().route("/{id}", article.must_exist_for([Method::POST]).guard(refuse));
    assert_eq!(status(&app, "POST /7").await, 401);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_checked_and_finds_its_record_makes_the_key_known() {
    let (articles, was_called) = (always_checked([1]), Arc::new(AtomicBool::new(false)));
    let called = was_called.clone();
    let favorite = post(async move || called.store(true, SeqCst));
    let article = articles.path("id").existence_is_public().must_exist_for([Method::POST]);
    let app = Router::new().route("/favorite/{id}", article.guard(favorite));
    assert_eq!(status(&app, "POST /favorite/7").await, 200);
    assert!(was_called.load(SeqCst) && articles.may_exist(&7).await);
}
