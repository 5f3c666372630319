//! What is wrong at the start is said at the start, with its remedy.

use sqlx::SqlitePool;
use sqlx::postgres::PgPoolOptions;
use tower_miss_guard::Keyspace;
use tower_miss_guard::table::{Connections, TableError};
use uuid::Uuid;

use crate::database::{Db, assert_finds, scanned, strings};
use crate::support::Logs;
use crate::support::time::ms;

macro_rules! assert_refused {
    ($builder:expr, $variant:ident, $remedy:expr) => {
        let refusal = $builder.await.unwrap_err();
        assert!(matches!(refusal, TableError::$variant { .. }), "{refusal:?}");
        assert!(refusal.to_string().contains($remedy), "{refusal}");
    };
}

test_on!(a_wrong_table_column_or_type_is_refused: postgres, mysql, sqlite);
async fn a_wrong_table_column_or_type_is_refused(db: Db) {
    db.run("CREATE TABLE users (id bigint, name varchar(9), score real)").await;

    assert_refused!(db.builder::<i64>("user", "id"), NoTable, "run migrations");
    assert_refused!(db.builder::<i64>("shop.users", "id"), NoTable, "schema");
    assert_refused!(db.builder::<i64>("users", "uid"), NoColumn, "uid");
    assert_refused!(db.builder::<(i64, i64)>("users", ["id", "n"]), NoColumn, "spelling");
    assert_refused!(db.builder::<i64>("users", "name"), KeyType, "use `String`");
    assert_refused!(db.builder::<Vec<u8>>("users", "name"), KeyType, "use `String`");
    assert_refused!(db.builder::<String>("users", "id"), KeyType, "use an integer");
    assert_refused!(db.builder::<Uuid>("users", "id"), KeyType, "use an integer");
    assert_refused!(db.builder::<i64>("users", "score"), KeyType, "name a view");
}

test_on!(a_role_needs_only_to_read_the_column: postgres, mysql);
async fn a_role_needs_only_to_read_the_column(db: Db) {
    db.run("CREATE TABLE users (id bigint PRIMARY KEY, secret bigint); INSERT INTO users VALUES (1, 1)").await;
    let role = db.pick("app", "app@localhost", "");
    db.run(&format!("CREATE USER {role}; GRANT SELECT (id) ON users TO {role}")).await;
    let url = db.url_for("app");

    assert_refused!(
        Keyspace::<i64>::for_table_at(&url, "users", "secret"),
        Denied,
        "grant it SELECT"
    );
    let users = scanned(Keyspace::for_table_at(&url, "users", "id").await.unwrap()).await;
    assert_finds(&users, &[1], &[2]).await;

    let url = db.url_for("stranger:hunter2");
    let refusal = Keyspace::<i64>::for_table_at(&url, "users", "id").await.unwrap_err();
    assert!(matches!(refusal, TableError::Connect(_)), "{refusal:?}");
    assert!(!format!("{refusal} {refusal:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_url_of_another_kind_is_refused() {
    for url in ["", "app.db", "redis://127.0.0.1"] {
        assert_refused!(Keyspace::<i64>::for_table_at(url, "users", "id"), UrlScheme, "`sqlite:`");
    }
}

#[tokio::test]
async fn a_secret_that_sqlx_has_no_use_for_is_not_logged() {
    let logs: Logs = Logs::capture();
    // This does not connect.
    Connections::from_url("postgres://127.0.0.1/app?sslpassword=hunter2&sslmod=require").unwrap();
    assert_eq!((logs.lines_with("hunter2"), logs.lines_with("sslmod")), (0, 1));
}

#[tokio::test]
async fn text_in_a_utf16_file_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/app.db?mode=rwc", dir.path().display());
    let db = Db::Sqlite(SqlitePool::connect(&url).await.unwrap(), dir);
    db.run("PRAGMA encoding = 'UTF-16'; CREATE TABLE t (id INT, name TEXT); INSERT INTO t VALUES (1, 'a')").await;

    assert_refused!(db.builder::<String>("t", "name"), KeyType, "UTF-8");
    assert_finds(&db.keyspace("t", "id").await, &[1], &[2]).await;
}

test_on!(a_string_key_is_refused_for_uuids_that_are_stored_as_blobs: sqlite);
async fn a_string_key_is_refused_for_uuids_that_are_stored_as_blobs(db: Db) {
    let Db::Sqlite(pool, _) = &db else { unreachable!() };
    db.run("CREATE TABLE t (id TEXT PRIMARY KEY)").await;
    sqlx::query("INSERT INTO t VALUES (?)").bind(Uuid::max()).execute(pool).await.unwrap();

    assert_refused!(db.builder::<String>("t", "id"), KeyType, "`Uuid`");
    assert_finds(&db.keyspace("t", "id").await, &[Uuid::max()], &[Uuid::nil()]).await;
}

test_on!(a_confirm_statement_that_the_server_refuses_is_named_at_the_start: postgres, mysql);
async fn a_confirm_statement_that_the_server_refuses_is_named_at_the_start(db: Db) {
    db.create_users(100).await;
    // The catalog and the column can be read, and only looking a key up fails.
    db.run(db.pick(
        "CREATE VIEW shown AS TABLE users; REVOKE EXECUTE ON FUNCTION unnest(anyarray) FROM PUBLIC",
        "CREATE FUNCTION refuse(id bigint) RETURNS int NO SQL BEGIN
             SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'permission denied for function'; RETURN 0;
         END;
         CREATE VIEW shown AS SELECT id FROM users WHERE refuse(id)",
        "",
    ))
    .await;
    let url = db.guard_url().await;
    db.run(db.pick("SELECT", "GRANT EXECUTE ON *.* TO guard@localhost", "")).await;
    let start = || Keyspace::<i64>::for_table_at(&url, "shown", "id");
    assert_refused!(start(), ConfirmRefused, "refuses the confirm statement");
    assert_refused!(start(), ConfirmRefused, "permission denied for function");
}

test_on!(a_server_with_too_many_connections_is_named_at_the_start: postgres, mysql);
async fn a_server_with_too_many_connections_is_named_at_the_start(db: Db) {
    db.create_users(10).await;
    let url = db.guard_url().await;
    db.run(db.pick(
        "ALTER USER guard CONNECTION LIMIT 1",
        "ALTER USER guard@localhost WITH MAX_USER_CONNECTIONS 1",
        "",
    ))
    .await;
    with_pool!(db, pool => {
        let app = pool.options().clone().connect(&url).await.unwrap();
        let start = Keyspace::<i64>::for_table(&app, "users", "id");
        assert_refused!(start, TooManyConnections, "too many connections");
    });
}

#[tokio::test]
async fn a_server_that_is_down_is_named_once_the_pool_would_give_up() {
    // It holds the port, and does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = crate::servers::Postgres::url_at(socket.local_addr().unwrap().port());
    for millis in [200, 1500] {
        let options = PgPoolOptions::new().acquire_timeout(ms(millis));
        let pool = options.connect_lazy(&url).unwrap();
        assert_refused!(Keyspace::<i64>::for_table(&pool, "users", "id"), Connect, "refused");
    }
}

test_on!(citext_is_refused_if_its_operators_are_out_of_reach: postgres);
async fn citext_is_refused_if_its_operators_are_out_of_reach(db: Db) {
    db.run(
        "CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras;
         CREATE TABLE t (name extras.citext PRIMARY KEY); INSERT INTO t VALUES ('alice')",
    )
    .await;
    assert_refused!(db.builder::<String>("t", "name"), KeyType, "`search_path`");

    db.run("ALTER USER postgres SET search_path = public, extras").await;
    assert_finds(&db.keyspace("t", "name").await, &strings(["ALICE"]), &strings(["eve"])).await;
}
