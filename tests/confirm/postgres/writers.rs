//! Every instance has answered 404 by itself, the row appears, and the next request is served.

use axum::extract::Path;
use axum::routing::put;
use sqlx::{PgConnection, query};

use super::deployment::{CLIENTS, Instance, NAMES, Table, USERS, connect};

const ARTICLES: Table = Table {
    create: "CREATE TABLE articles (slug text PRIMARY KEY, published bool, deleted bool);
             INSERT INTO articles VALUES ('old', true, false), ('draft', false, false),
                 ('binned', true, true), ('live', true, false), ('about', true, false)",
    lookup: "SELECT FROM articles WHERE slug = $1 AND published AND NOT deleted",
    confirm: "SELECT slug FROM articles WHERE slug = ANY($1) AND published AND NOT deleted",
    scan: "SELECT slug FROM articles WHERE published AND NOT deleted",
    lasting: "about",
};

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn rows_from_psql_from_a_copy_and_from_a_build_with_no_guard_are_served() {
    let postgres = USERS.start();
    let fleet = USERS.fleet::<i64>(&postgres).await;
    fleet.prime([10_001, 10_002]).await;
    postgres.psql("INSERT INTO users (name) VALUES ('ada')");
    fleet.expect(200, [10_001]).await;

    let older_build = connect(&postgres.url());
    query("INSERT INTO users (name) VALUES ('grace')").execute(&older_build).await.unwrap();
    fleet.expect(200, [10_002]).await;

    let copied = 20_000..22_000;
    fleet.expect(404, copied.clone()).await;
    let rows: String = copied.clone().map(|id| format!("{id}\tcopied\n")).collect();
    postgres.psql_reading("COPY users FROM STDIN", &rows);
    fleet.expect(200, copied).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_slug_that_a_put_renames_is_served_under_its_new_name() {
    let postgres = ARTICLES.start();
    let mut writer = ARTICLES.filtered::<String>(&postgres.url()).await;
    let pool = writer.pool.clone();
    let rename = async move |Path(old): Path<String>| {
        let update = query("UPDATE articles SET slug = 'new' WHERE slug = $1").bind(old);
        update.execute(&pool).await.unwrap();
    };
    writer.routes = writer.routes.route("/rows/{key}", put(rename));
    let (writer, others) = (writer.guarded(), ARTICLES.fleet::<String>(&postgres).await);

    tokio::join!(writer.prime("new"), others.prime(["new"]));
    assert_eq!(writer.send("PUT", "old", &[]).await.status, 200);
    tokio::join!(writer.expect(200, ["new"]), others.expect(200, ["new"]));
    tokio::join!(writer.expect(404, ["old"]), others.expect(404, ["old"]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_published_draft_an_undone_delete_and_a_key_inserted_again_are_served() {
    let postgres = ARTICLES.start();
    let fleet = ARTICLES.fleet::<String>(&postgres).await;
    fleet.expect(200, ["live"]).await;
    postgres.psql("DELETE FROM articles WHERE slug = 'live'");
    for (slug, change) in [
        ("draft", "UPDATE articles SET published = true"),
        ("binned", "UPDATE articles SET deleted = false"),
        ("live", "INSERT INTO articles VALUES ('live', true, false)"),
    ] {
        fleet.prime([slug]).await;
        postgres.psql(change);
        fleet.expect(200, [slug]).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn ids_are_served_in_whatever_order_they_are_handed_out_or_committed() {
    let postgres = USERS.start();
    postgres.psql("INSERT INTO users VALUES (999999, 'stray')");
    let mut import = connect(&postgres.url()).begin().await.unwrap();
    query("INSERT INTO users VALUES (500000, 'imported')").execute(&mut *import).await.unwrap();
    let fleet = USERS.fleet::<i64>(&postgres).await;
    fleet.prime([10_001, 7_000_001, 500_000]).await;

    postgres.psql("INSERT INTO users (name) VALUES ('ada')");
    fleet.expect(200, [10_001, 999_999]).await;
    postgres.psql("SELECT setval('users_id_seq', 7000000); INSERT INTO users DEFAULT VALUES");
    fleet.expect(200, [7_000_001]).await;

    fleet.prime([500_000]).await;
    import.commit().await.unwrap();
    fleet.expect(200, [500_000]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_name_is_served_in_every_spelling_that_its_collation_accepts() {
    let postgres = NAMES.start();
    let returns_stored = Table { confirm: "SELECT name FROM users WHERE name = ANY($1)", ..NAMES };
    let documented = NAMES.fleet::<String>(&postgres).await;
    let careless = returns_stored.fleet::<String>(&postgres).await;
    let spellings = ["Jose\u{301}", "Jos\u{e9}", "JOSE", "\u{ff21}lice", "οδοσ"];
    tokio::join!(documented.prime(spellings), careless.prime(spellings));

    postgres.psql("INSERT INTO users VALUES ('Jos\u{e9}'), ('Alice'), ('ΟΔΟΣ')");
    tokio::join!(documented.expect(200, spellings), careless.expect(200, spellings));

    // With the documented query, another spelling opens the way for no key in its batch.
    let instance = &documented.0[0];
    instance.take_lookups();
    let before = instance.let_through();
    let missing = (1..CLIENTS).map(|nth| format!("nobody{nth}"));
    tokio::join!(instance.expect(404, missing), instance.expect(200, ["ÁDA"]));
    let lookups = instance.take_lookups();
    assert!(lookups.len() as u64 <= 3 + instance.let_through() - before, "{lookups:?}");
}

async fn is_found(instance: &Instance<i64>, connection: &mut PgConnection, id: i64) -> bool {
    let lookup = async || query(USERS.lookup).bind(id).fetch_optional(connection).await;
    instance.keyspace.find(&id, lookup).await.unwrap().is_some()
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn what_an_old_transaction_could_not_see_is_found_by_new_ones() {
    let postgres = USERS.start();
    let fleet = USERS.fleet::<i64>(&postgres).await;
    for (id, instance) in (10_001..).zip(&fleet.0) {
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ";
        let mut old = instance.pool.begin_with(begin).await.unwrap();
        query("SELECT FROM users LIMIT 1").execute(&mut *old).await.unwrap();
        fleet.prime([id]).await;
        postgres.psql("INSERT INTO users (name) VALUES ('ada')");

        for _ in 0..3 {
            let before = instance.keyspace.report().total.empty_hits;
            assert!(!is_found(instance, &mut old, id).await);
            assert_eq!(instance.keyspace.report().total.empty_hits, before + 1);
            let mut new = instance.pool.begin_with(begin).await.unwrap();
            assert!(is_found(instance, &mut new, id).await);
        }
        assert!(!is_found(instance, &mut old, id).await);
        fleet.expect(200, [id]).await;
    }
}
