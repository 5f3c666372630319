//! Private ids, requests with a body, lists and writes.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::{delete, get, post, put};
use futures::FutureExt;
use futures::future::join_all;
use http::{HeaderMap, Method, StatusCode};
use tokio::time::sleep;
use tower_miss_guard::Outcome;

use crate::support::client::request;
use crate::support::site::{Site, status_of};
use crate::support::table::Table;
use crate::support::time::ms;

#[derive(Clone)]
struct Member;

#[tokio::test(start_paused = true)]
async fn a_stranger_gets_the_same_answer_after_the_same_work_for_a_private_id_and_a_missing_one() {
    for (has_members, owner_has_read) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let table = Table::with(1..=100_u64);
        let (users, rows) = (table.filtered().users, table.clone());
        let guard = match has_members {
            true => users.path("id").existence_known_to::<Member>(),
            false => users.path("id").existence_is_private(),
        };
        let show = async move |Path(id), headers: HeaderMap| {
            let is_owner = headers.get("authorization").is_some_and(|name| name == "owner");
            status_of(rows.get(id).await.unwrap().is_some() && is_owner)
        };
        let site = Site(Router::new().route("/users/{id}", guard.guard(get(show))));
        table.state().query_time = ms(3);
        table.state().lookup_time = ms(5);
        table.insert(101);

        // One private id is in the filter, and the other is newer.
        let ids = [7, 101, 5000];
        for id in ids.into_iter().filter(|_| owner_has_read) {
            let mut request = request(&format!("GET /users/{id}"), &[("authorization", "owner")]);
            request.extensions_mut().insert(Member);
            assert_eq!(site.time(request).await.0.status, if id == 5000 { 404 } else { 200 });
        }
        let (queries, lookups) = (table.queries(), table.lookups());
        for fields in [&[][..], &[("authorization", "stranger")]].repeat(10) {
            let mut seen = Vec::new();
            for id in ids {
                let (answer, took) = site.time(request(&format!("GET /users/{id}"), fields)).await;
                seen.push((answer.status, answer.headers, answer.body, answer.outcome, took));
            }
            assert!(seen[0].0 == 404 && seen.iter().all(|one| *one == seen[0]), "{seen:?}");
        }
        assert_eq!((table.queries(), table.lookups()), (queries, lookups + 60));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_id_that_many_callers_ask_for_is_looked_up_once_and_by_the_checks() {
    let table = Table::with([1_u64, 7]);
    let users = table.checked().users;
    let guard = users.path("id").existence_is_public();
    let site = Site(Router::new().route("/users/{id}", guard.guard(table.show())));
    table.delete(7);
    join_all((0..250).map(|caller| site.get(caller, 7))).await;
    assert_eq!((table.lookups(), users.report().total.negative_hits), (11, 239));
}

#[tokio::test(start_paused = true)]
async fn a_get_with_a_body_is_rejected_like_any_other() {
    let table = Table::with([1_u64]);
    let users = table.checked().users;
    let guard = users.path("id").existence_is_public();
    let site = Site(Router::new().route("/users/{id}", guard.guard(table.show())));
    table.insert(1999);
    let ask = async |id| {
        let request = request(&format!("GET /users/{id}"), &[("content-length", "1")]);
        let status = site.time(request.map(|_| "x".into())).await.0.status;
        assert_eq!(status, if id == 1999 { 200 } else { 404 });
    };
    join_all((1000..2000).map(ask)).await;
    let checked = users.report().confirm.unwrap().checked;
    assert_eq!((checked, table.lookups(), users.report().total.rejected), (10, 11, 989));
}

#[tokio::test(start_paused = true)]
async fn a_missing_author_gets_an_empty_list_and_no_check_takes_that_for_a_record() {
    let table = Table::with([1_u64]);
    let (authors, rows) = (table.checked().users, table.clone());
    let list = async move |Query(query): Query<HashMap<String, u64>>| {
        rows.get(query["author"]).await.unwrap().map_or("[]", |_| "[1]")
    };
    let guard = authors.query("author").existence_is_public().empty_list(|_| "[]");
    let site = Site(Router::new().route("/articles", guard.guard(get(list))));
    let list_is = async |author: u64, expected: &str| {
        let answer = site.ask(&format!("GET /articles?author={author}")).await;
        assert_eq!((answer.status, &*answer.body), (200, expected.as_bytes()));
    };
    for _ in 0..20 {
        list_is(7, "[]").await;
        sleep(ms(200)).await;
    }
    let health = authors.report().confirm.unwrap();
    assert_eq!([health.checked, health.learned, health.disagreements], [20, 0, 0]);

    join_all((0..100).map(|_| list_is(7, "[]"))).await;
    assert_eq!((table.lookups(), authors.report().total.rejected), (27, 93));
    table.insert(7);
    tokio::join!(list_is(7, "[1]"), list_is(1, "[1]"));
}

/// Only `POST` on the favorite and `DELETE` on the article are declared to need the record.
fn articles(table: &Table<u64>, articles: &tower_miss_guard::Keyspace<u64>) -> Site {
    let [read, unread, created, removed] = [(); 4].map(|()| table.clone());
    let favorite = post(async move |Path(id)| read.status(id).await)
        .delete(async move |Path(id)| unread.status(id).map(|_| StatusCode::NO_CONTENT).await);
    let article = put(async move |Path(id)| created.insert(id))
        .merge(delete(async move |Path(id)| status_of(removed.delete(id))));
    let guard = articles.path("id").existence_is_public();
    Site(
        Router::new()
            .route("/articles/{id}/favorite", guard.must_exist_for([Method::POST]).guard(favorite))
            .route("/articles/{id}", guard.must_exist_for([Method::DELETE]).guard(article)),
    )
}

#[tokio::test(start_paused = true)]
async fn a_write_is_rejected_only_if_its_record_must_exist_and_does_not() {
    let table = Table::with([1_u64]);
    let site = articles(&table, &table.filtered().users);
    for (line, status, is_rejected) in [
        ("POST /articles/7/favorite", 404, true),
        ("DELETE /articles/7", 404, true),
        ("DELETE /articles/7/favorite", 204, false),
        ("PUT /articles/7", 200, false),
        ("POST /articles/7/favorite", 200, false),
        ("DELETE /articles/7", 200, false),
        ("DELETE /articles/7", 404, false),
        ("DELETE /articles/7", 404, true),
    ] {
        let answer = site.ask(line).await;
        let seen = (answer.status, answer.outcome.is_some_and(Outcome::is_absorbed));
        assert_eq!(seen, (status, is_rejected), "{line}");
    }
    table.insert(8);
    assert_eq!(site.ask("POST /articles/8/favorite").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_deletes_its_record_casts_no_doubt_on_the_query() {
    let table = Table::with([1_u64]);
    let users = table.checked().users;
    let site = articles(&table, &users);
    table.insert(7);
    assert_eq!(site.ask("DELETE /articles/7").await.status, 200);
    sleep(ms(1000)).await;
    let health = users.report().confirm.unwrap();
    assert_eq!((health.checked, health.wrong_rejections, health.trusted), (1, 0, true));
}
