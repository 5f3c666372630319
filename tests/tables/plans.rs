//! A call reads a few rows for each key. Where it cannot, a warning says why.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use sqlx::sqlite::SqlitePoolOptions;
use tower_miss_guard::{Filter, Keyspace, KeyspaceBuilder, NewKeys, Source};

use crate::database::{Db, assert_finds, scanned, strings};
use crate::support::{Logs, until};

/// With an empty filter in place of the scan, so that every key is asked and nothing else is read.
async fn without_scan(builder: KeyspaceBuilder<String>) -> Keyspace<String> {
    scanned(builder.filter(Filter::bloom(Source::keys([]), NewKeys::Confirmed))).await
}

/// How many rows a server reads to start a keyspace and to answer one call.
async fn rows_read(
    db: &Db,
    url: &str,
    table: &str,
    existing: &[String],
    missing: &[String],
) -> u64 {
    let so_far = async || match db {
        Db::Postgres(..) => {
            db.number(
                "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
                     + (SELECT coalesce(sum(idx_tup_read), 0) FROM pg_stat_user_indexes)",
            )
            .await
        }
        _ => {
            db.number("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").await
                + db.number("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'").await
        }
    };
    let before = so_far().await;
    let keyspace = without_scan(Keyspace::for_table_at(url, table, "name").await.unwrap()).await;
    assert_finds(&keyspace, existing, missing).await;
    // PostgreSQL counts a connection's reads when it closes, if not before.
    drop(keyspace);
    db.until_the_guard_holds(0).await;
    until("the reads are counted", async || so_far().await > before).await;
    so_far().await - before
}

test_on!(the_confirm_query_uses_the_index: postgres, mysql);
async fn the_confirm_query_uses_the_index(db: Db) {
    let types = db.pick(
        ["citext", "char(12)", "text COLLATE \"en-x-icu\""],
        [
            "varchar(12) CHARACTER SET latin1",
            "char(12) COLLATE utf8mb4_unicode_ci",
            "varbinary(12)",
        ],
        [""; 3],
    );
    db.run(db.pick("CREATE EXTENSION citext", "DO 0", "")).await;
    let url = db.guard_url().await;
    for (n, column_type) in types.into_iter().enumerate() {
        db.run(&format!("CREATE TABLE t{n} (name {column_type} PRIMARY KEY)")).await;
        db.run(&format!("INSERT INTO t{n} SELECT concat('u', i) FROM {}", db.series(10_000))).await;
        let table = format!("t{n}");
        let read = rows_read(&db, &url, &table, &strings(["u9999"]), &strings(["v1", "v2"])).await;
        assert!(read < 5000, "{column_type}: {read} rows were read");
    }
}

/// The view from the manual. Returns a full batch: the keys that exist, and those that do not.
async fn create_union_view(db: &Db, rows: u64) -> (Vec<String>, Vec<String>) {
    let series = db.series(rows);
    db.run(&format!(
        "CREATE TABLE articles (name varchar(20) PRIMARY KEY, deleted_at int);
         CREATE TABLE old_slugs (name varchar(20) PRIMARY KEY);
         INSERT INTO articles (name) SELECT concat('a', 10000000 + i) FROM {series} ORDER BY i;
         INSERT INTO articles VALUES ('deleted', 1); INSERT INTO old_slugs VALUES ('old');
         CREATE VIEW live_slugs AS
             SELECT name FROM articles WHERE deleted_at IS NULL UNION ALL SELECT name FROM old_slugs"
    ))
    .await;
    let missing = (0..997).map(|n| format!("b{n}")).chain(["deleted".into()]);
    (strings(["a10000007", "old"]).into(), missing.collect())
}

test_on!(a_call_on_a_union_view_reads_only_the_rows_of_its_keys: postgres, mysql);
async fn a_call_on_a_union_view_reads_only_the_rows_of_its_keys(db: Db) {
    let logs = Logs::capture();
    let (existing, missing) = create_union_view(&db, db.pick(1_000_000, 100_000, 0)).await;
    db.run(db.pick("ANALYZE", "ANALYZE TABLE articles, old_slugs", "")).await;
    let url = db.guard_url().await;
    db.run(db.pick("SELECT", "GRANT SHOW VIEW ON *.* TO guard@localhost", "")).await;

    let read = rows_read(&db, &url, "live_slugs", &existing, &missing).await;
    assert!(read < 10_000, "{read} rows were read");
    assert_eq!(logs.lines_with("WARN tower_miss_guard"), 0, "{}", logs.text());
}

test_on!(a_call_on_a_union_view_takes_a_few_steps_for_each_key: sqlite);
async fn a_call_on_a_union_view_takes_a_few_steps_for_each_key(db: Db) {
    const ROWS: u64 = 100_000;
    let logs = Logs::capture();
    let (existing, missing) = create_union_view(&db, ROWS).await;
    let steps = Arc::new(AtomicU64::new(0));
    let counted = steps.clone();
    let counting = SqlitePoolOptions::new().after_connect(move |connection, _| {
        let counted = counted.clone();
        Box::pin(async move {
            connection.lock_handle().await?.set_progress_handler(1, move || {
                counted.fetch_add(1, SeqCst);
                true
            });
            Ok(())
        })
    });
    let pool = counting.connect_lazy(&db.url()).unwrap();

    let slugs = without_scan(Keyspace::for_table(&pool, "live_slugs", "name").await.unwrap()).await;
    assert_finds(&slugs, &existing, &missing).await;
    assert!((1000..ROWS).contains(&steps.load(SeqCst)), "{steps:?} steps");
    assert_eq!(logs.lines_with("WARN tower_miss_guard"), 0, "{}", logs.text());
}

test_on!(a_column_with_no_index_is_guarded_with_a_warning: postgres, mysql, sqlite);
async fn a_column_with_no_index_is_guarded_with_a_warning(db: Db) {
    let logs = Logs::capture();
    db.run(
        "CREATE TABLE t (a int, b int, c int, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 2, 3)",
    )
    .await;

    assert_finds(&db.keyspace("t", "a").await, &[1], &[2]).await;
    assert_finds(&db.keyspace::<(i32, i32)>("t", ["a", "b"]).await, &[(1, 2)], &[(2, 1)]).await;
    assert_eq!(logs.lines_with("no index"), 0);

    assert_finds(&db.keyspace("t", "c").await, &[3], &[2]).await;
    assert_eq!(logs.lines_with("no index"), 1);
    assert_finds(&db.keyspace("t", "b").await, &[2], &[3]).await;
    assert_eq!(logs.lines_with("no index"), 2);

    db.run("CREATE VIEW v AS SELECT a FROM t UNION ALL SELECT c FROM t").await;
    assert_finds(&db.keyspace("v", "a").await, &[1, 3], &[2]).await;
    assert_eq!(logs.lines_with("no index"), 3);
}

test_on!(a_view_with_no_index_is_read_once_for_a_call_and_not_for_each_key: postgres);
async fn a_view_with_no_index_is_read_once_for_a_call_and_not_for_each_key(db: Db) {
    let series = db.series(1000);
    db.run(&format!("CREATE TABLE t AS SELECT 'u' || i AS name FROM {series}")).await;
    db.run("CREATE VIEW v AS TABLE t").await;
    let missing: Vec<_> = (0..500).map(|n| format!("v{n}")).collect();
    let read = rows_read(&db, &db.guard_url().await, "v", &strings(["u7"]), &missing).await;
    assert!(read <= 3000, "{read} rows were read");
}

test_on!(a_foreign_table_is_guarded_with_a_warning_that_names_it: postgres);
async fn a_foreign_table_is_guarded_with_a_warning_that_names_it(db: Db) {
    let logs = Logs::capture();
    db.create_users(10).await;
    db.run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}');
         CREATE USER MAPPING FOR postgres SERVER itself OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE remote (id bigint) SERVER itself OPTIONS (table_name 'users')",
        db.port().load(SeqCst)
    ))
    .await;

    let users = db.keyspace::<i64>("remote", "id").await;
    db.run("INSERT INTO users VALUES (11)").await;
    assert_finds(&users, &[1, 11], &[12]).await;
    assert_eq!(logs.lines_with("in a foreign table"), 1);
    assert_eq!(logs.lines_with("index"), 0);
}
