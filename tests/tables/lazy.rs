//! With the lazy form the app starts at once, and protection comes when the table does.

use tower_miss_guard::Keyspace;
use tower_miss_guard::table::{Connections, TableError};

use crate::database::{Db, assert_unsure, scanned_keys, until_it_rejects};
use crate::servers::{Proxy, Traffic};
use crate::support::until;

async fn until_the_report_says(users: &Keyspace<i64>, cause: &str) {
    let says_it = |error: String| error.contains(cause);
    until(cause, async || users.report().filter.unwrap().rebuild_error.is_some_and(says_it)).await;
    until(cause, async || {
        assert!(users.may_exist(&-1).await);
        users.report().confirm.unwrap().last_error.is_some_and(says_it)
    })
    .await;
}

async fn until_it_protects(users: &Keyspace<i64>, rows: u64) {
    until("the scan has ended", async || users.is_ready()).await;
    assert_eq!(scanned_keys(users), rows);
    until_it_rejects(users).await;
    assert!(users.may_exist(&1).await);
}

test_on!(protection_comes_by_itself_after_the_migration: postgres, mysql, sqlite);
async fn protection_comes_by_itself_after_the_migration(db: Db) {
    db.run("CREATE TABLE staged (id bigint PRIMARY KEY); INSERT INTO staged VALUES (1), (2)").await;
    let shared = Connections::from_url(&db.url()).unwrap();
    let keyspaces = [
        with_pool!(db, pool => Keyspace::<i64>::for_table_lazy(pool, "users", "id")),
        Keyspace::for_table_lazy(&shared, "users", "id"),
        Keyspace::for_table_at_lazy(&db.url(), "users", "id"),
    ]
    .map(|builder| builder.unwrap().start().unwrap());
    for users in &keyspaces {
        until_the_report_says(users, "run migrations").await;
    }

    db.run("ALTER TABLE staged RENAME TO users").await;
    for users in &keyspaces {
        until_it_protects(users, 2).await;
        assert_eq!(users.report().filter.unwrap().rebuild_error, None);
    }
}

test_on!(protection_comes_by_itself_after_the_server: postgres, mysql);
async fn protection_comes_by_itself_after_the_server(db: Db) {
    db.create_users(10).await;
    let proxy = Proxy::to(db.port());
    proxy.set(Traffic::Cut);
    let url = db.through(&proxy, &db.url());
    let users = Keyspace::<i64>::for_table_at_lazy(&url, "users", "id").unwrap().start().unwrap();

    let found = users.find(&1, async || Ok::<_, ()>(Some("ada"))).await;
    assert_eq!(found, Ok(Some("ada")));
    until_the_report_says(&users, "cannot connect").await;

    proxy.set(Traffic::Passes);
    until_it_protects(&users, 10).await;
}

test_on!(nothing_is_rejected_until_the_table_has_passed_inspection: postgres);
async fn nothing_is_rejected_until_the_table_has_passed_inspection(db: Db) {
    // Each of these would answer the confirm statement with no row, and no error.
    db.create_users(10).await;
    db.run("CREATE MATERIALIZED VIEW stale AS SELECT id FROM users WHERE false").await;
    db.run("CREATE TABLE codes (id text); CREATE USER app; GRANT SELECT ON users TO app").await;
    db.run("ALTER TABLE users ENABLE ROW LEVEL SECURITY").await;
    for (url, table, cause) in [
        (db.url(), "stale", "materialized view"),
        (db.url(), "codes", "does not fit the key"),
        (db.url_for("app"), "users", "row-level security"),
    ] {
        let keyspace = Keyspace::for_table_at_lazy(&url, table, "id").unwrap().start().unwrap();
        assert_unsure(&keyspace, 1, cause).await;
        until_the_report_says(&keyspace, cause).await;
        assert!(!keyspace.is_ready());
    }
}

#[tokio::test]
async fn what_waiting_cannot_mend_is_refused_at_once() {
    let start = |url, table| Keyspace::<i64>::for_table_at_lazy(url, table, "id").unwrap_err();
    assert!(matches!(start("sqlite::memory:", "two words"), TableError::Name { .. }));
    assert!(matches!(start("app.db", "users"), TableError::UrlScheme));
    assert!(matches!(start("sqlite:app.db?mode=odd", "users"), TableError::Connect(_)));
}
