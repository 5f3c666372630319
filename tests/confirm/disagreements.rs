//! The handler finds a key that the query does not, and rejections pause where they should.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use futures::future::join_all;
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::report::ConfirmHealth;
use tower_miss_guard::{Keyspace, Outcome};

use crate::crowd::{MISSING, ask, flood};
use crate::support::Logs;
use crate::support::site::Site;
use crate::support::table::Table;
use crate::support::time::{ms, secs};

fn guard_of(table: &Table<u64>) -> (RouteGuard<u64>, Keyspace<u64>) {
    let users: Keyspace<u64> = table.checked().users;
    (users.path("id").existence_is_public(), users)
}

fn health(users: &Keyspace<u64>) -> ConfirmHealth {
    users.report().confirm.unwrap()
}

/// Sends more requests for missing keys than there can be checks.
async fn rejects(site: &Site, line_start: &str) -> bool {
    let line = |_| format!("{line_start}/{}", fastrand::u64(MISSING..));
    let answers = join_all((0..30).map(line).map(|line| ask(site, MISSING, &line))).await;
    answers.iter().any(|answer| answer.outcome.is_some_and(Outcome::is_absorbed))
}

/// Regulars read 50 rows a second, beside `busy` reads a second of a row that the query sees. Returns how
/// long after their first reads each wrong 404 came.
async fn wrong_404s(is_visible: fn(&u64) -> bool, busy: usize) -> Vec<Duration> {
    let table: Table<u64> = Table::with(0..100_000).with_lookup_time(ms(5));
    table.state().is_visible = is_visible;
    let (guard, _users) = guard_of(&table);
    let site: Site = Site(Router::new().route("/users/{id}", guard.guard(table.show())));
    flood(&site, "/users", ms(2));
    sleep(secs(3)).await;

    let mut rng: fastrand::Rng = fastrand::Rng::with_seed(1);
    let began: Instant = Instant::now();
    let mut reads = Vec::new();
    for _ in 0..1000 {
        let read = ask(&site, rng.u64(..20), &format!("GET /users/{}", rng.u64(..100_000)));
        reads.push(tokio::spawn(async move { (read.await.status, began.elapsed()) }));
        for _ in 0..busy / 50 {
            tokio::spawn(ask(&site, 99, "GET /users/1"));
        }
        sleep(ms(20)).await;
    }
    let answers = join_all(reads).await.into_iter().map(Result::unwrap);
    answers.filter(|&(status, _)| status == 404).map(|(_, at)| at).collect()
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_new_addresses_does_not_keep_a_half_blind_query_from_being_found_out() {
    for busy in [0, 500] {
        let late: Vec<Duration> = wrong_404s(|id| id % 2 == 1, busy).await;
        assert!(late.iter().all(|&at| at < secs(2)), "{late:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn nor_a_query_that_is_blind_to_one_row_in_a_hundred() {
    for busy in [0, 500] {
        let late: Vec<Duration> = wrong_404s(|id| id % 100 != 0, busy).await;
        assert!(late.iter().all(|&at| at < secs(2)), "{late:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_changes_its_key_rejects_nothing_from_the_third_visitor_on() {
    let logs: Logs = Logs::capture();
    let table: Table<String> = Table::with((0..100).map(|row| format!("paste{row}")));
    let pastes: Keyspace<String> = table.checked().users;
    let rows: Table<String> = table.clone();
    let show = move |Path(id): Path<String>| rows.status(id.trim_end_matches(".json").into());
    let guard: RouteGuard<String> = pastes.path("id").existence_is_public();
    let site: Site = Site(Router::new().route("/pastes/{id}", guard.guard(get(show))));
    flood(&site, "/pastes", ms(20));

    let mut rejected: Vec<u64> = Vec::new();
    for visitor in 0..10 {
        assert_eq!(ask(&site, visitor, "GET /pastes/paste0").await.status, 200);
        assert_eq!(
            ask(&site, visitor, &format!("GET /pastes/paste{visitor}.json")).await.status,
            200
        );
        sleep(ms(100)).await;
        let before: u64 = pastes.report().total.rejected;
        sleep(secs(20)).await;
        rejected.push(pastes.report().total.rejected - before);
    }
    assert!(rejected[0] > 700 && rejected[1] > 100 && rejected[2..] == [0; 8], "{rejected:?}");
    assert_eq!(pastes.report().confirm.unwrap().paused_route.as_deref(), Some("/pastes/{id}"));
    assert!(logs.text().contains("/pastes/{id}"), "{}", logs.text());
    assert_eq!(logs.lines_with("left out a key that the handler finds"), 4, "{}", logs.text());
}

/// `/orders` and `/posts` answer 200 for any key.
fn site_with_lenient_routes(table: &Table<u64>) -> (Site, Keyspace<u64>) {
    let (guard, users) = guard_of(table);
    let follow = guard.must_exist_for([Method::POST]).guard(post(async || StatusCode::NOT_FOUND));
    let router: Router = Router::new()
        .route("/users/{id}", guard.guard(table.show()))
        .route("/follow/{id}", follow)
        .route("/lists/{id}", guard.empty_list(|_| "[]").guard(get(async || "[]")))
        .route("/orders/{id}", guard.guard(get(async || "[]")))
        .route("/posts/{id}", guard.guard(get(async || "[]")));
    (Site(router), users)
}

#[tokio::test(start_paused = true)]
async fn a_route_that_answers_200_for_any_key_pauses_itself_and_lists_and_writes_only() {
    let (site, users) = site_with_lenient_routes(&Table::with(1..=100));
    assert!(rejects(&site, "GET /lists").await && rejects(&site, "POST /follow").await);
    flood(&site, "/orders", ms(20));
    sleep(secs(3)).await;
    for _ in 0..30 {
        assert!(rejects(&site, "GET /users").await);
        sleep(secs(1)).await;
    }
    for line_start in ["GET /orders", "GET /lists", "POST /follow"] {
        assert!(!rejects(&site, line_start).await, "{line_start}");
    }
    assert!(users.may_exist(&MISSING).await);
    assert!(
        users.report().filter.unwrap().recent_keys < 10,
        "the flood's keys stay out of the filter"
    );
}

#[tokio::test(start_paused = true)]
async fn once_two_routes_have_disagreed_every_route_pauses() {
    let (site, _users) = site_with_lenient_routes(&Table::with(1..=100));
    for line in ["GET /orders/500", "GET /posts/501"] {
        assert!(rejects(&site, "GET /users").await);
        sleep(secs(1)).await;
        assert_eq!(ask(&site, 1, line).await.status, 200);
        sleep(secs(3)).await;
    }
    assert!(!rejects(&site, "GET /users").await);
    sleep(secs(13)).await;
    assert!(rejects(&site, "GET /users").await);
}

#[tokio::test(start_paused = true)]
async fn one_deleted_row_from_a_replica_pauses_rejections_for_two_seconds_and_counts_as_no_wrong_one()
 {
    let table: Table<u64> = Table::with(1..=100);
    table.state().is_visible = |&id| id != 7;
    let (guard, users) = guard_of(&table);
    let site: Site = Site(Router::new().route("/users/{id}", guard.guard(table.show())));
    assert_eq!(ask(&site, 1, "GET /users/7").await.status, 200);
    sleep(ms(100)).await;
    assert!(!rejects(&site, "GET /users").await);
    flood(&site, "/users", ms(10));

    // Only some replicas still have the row.
    for _ in 0..10 {
        sleep(ms(1000)).await;
        assert_eq!(ask(&site, 1, "GET /users/7").await.status, 200);
        table.delete(7);
        assert_eq!(ask(&site, 1, "GET /users/7").await.status, 404);
        table.insert(7);
        sleep(ms(1000)).await;
        assert!(rejects(&site, "GET /users").await);
    }
    assert_eq!((health(&users).disagreements, health(&users).wrong_rejections), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_disagreed_is_not_rejected_while_the_handler_finds_it_even_after_a_rebuild() {
    let table: Table<u64> = Table::with(1..=100);
    table.state().is_visible = |&id| id != 7;
    let filter =
        tower_miss_guard::Filter::bloom(table.source(), tower_miss_guard::NewKeys::Confirmed);
    let app = table.serve(table.confirmed().filter(filter));
    app.users.ready().await;
    assert!(app.finds(7).await);
    for _ in 0..4 {
        sleep(secs(600)).await;
        app.users.rebuild().await.unwrap();
    }
    assert_eq!(app.filter_health().recent_keys, 0);
    app.use_up_checks(MISSING).await;
    assert!(app.finds(7).await);

    table.delete(7);
    assert!(!app.finds(7).await);
    assert!(app.rejects(7).await);
}

#[tokio::test(start_paused = true)]
async fn a_404_for_a_part_of_a_disputed_record_does_not_get_the_record_rejected() {
    let table: Table<u64> = Table::with(1..=100);
    table.state().is_visible = |&id| id != 7;
    let (guard, _users) = guard_of(&table);
    let router: Router = Router::new()
        .route("/users/{id}", guard.guard(table.show()))
        .route("/pictures/{id}", guard.guard(get(async || StatusCode::NOT_FOUND)));
    let site: Site = Site(router);
    assert_eq!(ask(&site, 1, "GET /users/7").await.status, 200);
    sleep(secs(3)).await;
    assert!(rejects(&site, "GET /users").await);
    for line in ["GET /pictures/7", "GET /users/7"].repeat(10) {
        assert_eq!(ask(&site, MISSING, line).await.status == 200, line == "GET /users/7", "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_waiting_when_the_pause_begins_is_not_rejected() {
    let table: Table<u64> = Table::with(1..=100);
    table.state().is_visible = |&id| id < 50;
    let app = table.checked();
    table.state().query_time = ms(100);
    // Ten of them are checks, whose comparison is the first call. The rest wait for a later one.
    let mut first = Vec::new();
    for id in 50..60 {
        first.push(app.begin(id).await);
    }
    assert_eq!(app.flood(10, 60..70).await, 10);
    assert!(app.confirm_health().waiting == 0 && table.queries() > 1);
}
