//! Keys that are encoded in the URL, and so need the user's parser.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use http::StatusCode;
use serde::Deserialize;
use sqlx::SqlitePool;
use tower_miss_guard::{Keyspace, PassReason};

use crate::sqlite::{database, keyspace};
use crate::support::filtered;
use crate::support::site::{Site, status_of};

const USERS: &str = "CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (42)";

type Parser = fn(&str) -> Option<i64>;

fn prefixed(text: &str) -> Option<i64> {
    text.strip_prefix("usr_")?.parse().ok()
}

fn with_slug(text: &str) -> Option<i64> {
    text.split('-').next()?.parse().ok()
}

fn base62_with_extension(text: &str) -> Option<i64> {
    base62::decode(text.split('.').next()?).ok()?.try_into().ok()
}

async fn find(pool: SqlitePool, id: Option<i64>) -> StatusCode {
    let Some(id) = id else { return StatusCode::BAD_REQUEST };
    let query = sqlx::query("SELECT 1 FROM users WHERE id = ?").bind(id);
    status_of(query.fetch_optional(&pool).await.unwrap().is_some())
}

#[tokio::test]
async fn an_encoded_id_is_guarded_however_it_is_escaped() {
    let cases: [(Parser, [&str; 2], [&str; 2]); 3] = [
        (prefixed, ["usr_42", "usr%5F42"], ["usr_43", "%75sr%5F44"]),
        (with_slug, ["42-some-slug", "4%32%2Dcaf%C3%A9"], ["43-some-slug", "4%34"]),
        (base62_with_extension, ["g.txt", "%67%2Ers"], ["h.txt", "%69"]),
    ];
    for (parse, existing, missing) in cases {
        let pool: SqlitePool = database(USERS).await;
        let users: Keyspace<i64> = keyspace(&pool, "users", "id").await;
        let user = users.path_with("id", parse).existence_is_public();
        let show = move |Path(text): Path<String>| find(pool, parse(&text));
        let site = Site(Router::new().route("/{id}", get(show).route_layer(user.layer())));

        for text in existing {
            assert_eq!(site.status(&format!("GET /{text}")).await, 200, "{text}");
        }
        for text in missing {
            assert!(site.ask(&format!("GET /{text}")).await.is_rejected(), "{text}");
        }
        assert_eq!(users.report().total.calls, 4);
    }
}

#[tokio::test]
async fn a_newtype_is_the_key_of_a_table_and_of_a_route() {
    #[derive(Deserialize)]
    struct UserId(i64);
    tower_miss_guard::newtype_key!(UserId(i64));

    let pool: SqlitePool = database(USERS).await;
    let users: Keyspace<UserId> = keyspace(&pool, "users", "id").await;
    let user = users.path("id").existence_is_public();
    let show = move |Path(UserId(id))| find(pool, Some(id));
    let site = Site(Router::new().route("/{id}", user.guard(get(show))));
    assert_eq!(site.status("GET /42").await, 200);
    assert!(site.ask("GET /43").await.is_rejected());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_read_is_counted_and_gets_the_handlers_answer() {
    let users: Keyspace<i64> = filtered([42]);
    let user = users.path_with("id", |text| text.strip_prefix("usr_")?.parse().ok());
    let handler = get(async || StatusCode::BAD_REQUEST);
    let site = Site(Router::new().route("/{id}", user.existence_is_public().guard(handler)));
    for text in ["43", "usr_x", "usr%255F43", "%ff"] {
        assert_eq!(site.status(&format!("GET /{text}")).await, 400, "{text}");
    }
    let report = users.report();
    assert_eq!(report.total.calls, 4);
    assert_eq!(report.filter.unwrap().passed[&PassReason::KeyUnreadable], 4);
}

#[tokio::test(start_paused = true)]
async fn a_parser_for_a_query_gets_the_decoded_text_and_may_return_the_key_itself() {
    let names: Keyspace<String> = filtered(["josé m".to_owned()]);
    let name = names.query_with("name", str::to_lowercase).existence_is_public();
    let site = Site(Router::new().route("/users", name.guard(get(async || "found"))));
    assert_eq!(site.status("GET /users?name=JOS%C3%89+M").await, 200);
    assert!(site.ask("GET /users?name=Ada").await.is_rejected());
}

#[tokio::test(start_paused = true)]
async fn a_blank_query_parameter_is_no_key() {
    let authors: Keyspace<String> = filtered(["ada".to_owned()]);
    let author = authors.query("author").existence_is_public().empty_list(|_| "none");
    let site = Site(Router::new().route("/articles", author.guard(get(async || "all"))));
    for query in ["author=", "author", "tag=x&author=&limit=5", "author=+", "author=%20%09"] {
        assert_eq!(site.ask(&format!("GET /articles?{query}")).await.body, "all", "{query}");
    }
    assert_eq!(authors.report().total.calls, 0);
    for query in ["author=bob", "%61uthor=bob", "author=%2B"] {
        assert_eq!(site.ask(&format!("GET /articles?{query}")).await.body, "none", "{query}");
    }
}
