//! Where the guard might see fewer rows than a handler, it fails and does not lie.

use std::sync::atomic::Ordering::SeqCst;

use sqlx::mysql::MySqlPoolOptions;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};
use tower_miss_guard::Keyspace;
use tower_miss_guard::table::{Connections, TableError};

use crate::database::{
    Db, assert_finds, assert_unsure, scanned, scanned_keys, strings, until_it_rejects,
};
use crate::servers::{MySql, PgBouncer, Proxy};
use crate::support::time::{secs, skip};

test_on!(row_level_security_hides_no_row: postgres);
async fn row_level_security_hides_no_row(db: Db) {
    db.create_users(10).await;
    db.run(
        "CREATE USER app; CREATE VIEW all_users AS SELECT id FROM users;
         CREATE VIEW my_users AS SELECT id FROM users; ALTER VIEW my_users OWNER TO app;
         GRANT SELECT ON users, all_users TO app",
    )
    .await;
    let url = db.url_for("app");
    let builder = async |table| Keyspace::<i64>::for_table_at(&url, table, "id").await;
    let table = scanned(builder("users").await.unwrap()).await;
    let view = scanned(builder("my_users").await.unwrap()).await;

    db.run("ALTER TABLE users ENABLE ROW LEVEL SECURITY; INSERT INTO users VALUES (11)").await;
    for (name, users) in [("users", &table), ("my_users", &view)] {
        assert_unsure(users, 11, "BYPASSRLS").await;
        assert!(users.rebuild().await.unwrap_err().to_string().contains("BYPASSRLS"));
        assert!(matches!(builder(name).await, Err(TableError::RowSecurity { .. })));
    }

    // Both remedies work.
    assert_finds(&scanned(builder("all_users").await.unwrap()).await, &[11], &[12]).await;
    db.run("ALTER USER app BYPASSRLS").await;
    until_it_rejects(&table).await;
    assert!(table.may_exist(&11).await);
}

test_on!(a_standby_is_never_believed: postgres);
async fn a_standby_is_never_believed(db: Db) {
    let Db::Postgres(_, primary) = &db else { unreachable!() };
    db.create_users(10).await;
    let standby = primary.standby();
    let refusal = Keyspace::<i64>::for_table_at(&standby.url(), "users", "id").await;
    assert!(matches!(refusal, Err(TableError::Replica)));

    // The address moves to the standby, as in a failover that goes wrong.
    let address = std::sync::Arc::new(primary.port.load(SeqCst).into());
    let proxy = Proxy::to(&address);
    let url = crate::servers::Postgres::url_at(proxy.port);
    let users = scanned(Keyspace::for_table_at(&url, "users", "id").await.unwrap()).await;
    assert_finds(&users, &[1], &[11]).await;
    standby.psql("SELECT pg_wal_replay_pause()");
    address.store(standby.port.load(SeqCst), SeqCst);
    db.run("INSERT INTO users VALUES (11)").await;
    db.run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE query ~ 'set_config' AND pid <> pg_backend_pid()").await;
    assert_unsure(&users, 11, "connect to the primary").await;

    address.store(primary.port.load(SeqCst), SeqCst);
    until_it_rejects(&users).await;
    assert!(users.may_exist(&11).await);
}

test_on!(a_read_only_or_replicating_server_is_never_believed: mysql);
async fn a_read_only_or_replicating_server_is_never_believed(db: Db) {
    db.create_users(10).await;
    let users = db.keyspace::<i64>("users", "id").await;

    db.run("SET GLOBAL read_only = 1").await;
    assert_unsure(&users, 11, "connect to the primary").await;
    assert!(matches!(db.builder::<i64>("users", "id").await, Err(TableError::Replica)));
    db.run("SET GLOBAL read_only = 0").await;
    until_it_rejects(&users).await;

    // Its source is a port of ours that never answers.
    let source = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = source.local_addr().unwrap().port();
    let (command, source) =
        if MySql::is_mariadb() { ("MASTER", "MASTER") } else { ("REPLICATION SOURCE", "SOURCE") };
    db.run(&format!("CHANGE {command} TO {source}_HOST = '127.0.0.1', {source}_PORT = {port}"))
        .await;
    let idle = db.keyspace::<i64>("users", "id").await;
    db.run("START REPLICA SQL_THREAD").await;
    assert!(matches!(db.builder::<i64>("users", "id").await, Err(TableError::Replica)));
    assert_unsure(&idle, 12, "connect to the primary").await;

    // Once it is known for a replica, being writable does not clear it.
    db.run("SET GLOBAL read_only = 1").await;
    assert_unsure(&users, 12, "connect to the primary").await;
    db.run("SET GLOBAL read_only = 0").await;
    skip(secs(1)).await;
    assert_unsure(&users, 13, "connect to the primary").await;
    db.run("STOP REPLICA").await;
    until_it_rejects(&users).await;
}

test_on!(a_session_that_keeps_its_snapshot_or_caps_rows_hides_none: mysql);
async fn a_session_that_keeps_its_snapshot_or_caps_rows_hides_none(db: Db) {
    db.create_users(3000).await;
    let settings = "SET autocommit = 0, sql_select_limit = 1, group_concat_max_len = 4";
    let pool = MySqlPoolOptions::new()
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(settings).await.map(drop) })
        })
        .connect_lazy(&db.url())
        .unwrap();
    let users = scanned(Keyspace::for_table(&pool, "users", "id").await.unwrap()).await;
    assert_eq!(scanned_keys(&users), 3000);
    assert_finds(&users, &[], &[3001]).await;

    db.run("INSERT INTO users VALUES (3001), (3002)").await;
    assert_finds(&users, &[3001, 3002], &[3003]).await;
}

test_on!(the_guard_reads_the_table_that_the_pool_reads: postgres);
async fn the_guard_reads_the_table_that_the_pool_reads(db: Db) {
    db.create_users(10).await;
    db.run("CREATE SCHEMA shop; CREATE TABLE shop.users AS SELECT 20 AS id").await;
    let pool = PgPoolOptions::new()
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute("SET search_path = shop").await.map(drop) })
        })
        .connect_lazy(&db.url())
        .unwrap();
    let users = scanned(Keyspace::for_table(&pool, "users", "id").await.unwrap()).await;
    assert_finds(&users, &[20], &[1, 30]).await;

    db.run("CREATE DATABASE moved").await;
    pool.set_connect_options((*pool.connect_options()).clone().database("moved"));
    pool.execute("CREATE SCHEMA shop; CREATE TABLE users AS SELECT 30 AS id").await.unwrap();
    assert_finds(&users, &[30], &[2]).await;
}

test_on!(it_works_through_pgbouncer_and_leaves_no_setting_behind: postgres);
async fn it_works_through_pgbouncer_and_leaves_no_setting_behind(db: Db) {
    let Db::Postgres(_, server) = &db else { unreachable!() };
    db.create_users(5000).await;
    let bouncer = PgBouncer::before(server);
    let pool = PgPool::connect(&bouncer.url()).await.unwrap();
    // With several server connections open, each transaction gets another.
    futures::future::try_join_all((0..3).map(|_| pool.execute("SELECT pg_sleep(0.2)")))
        .await
        .unwrap();

    let users = scanned(Keyspace::for_table(&pool, "users", "id").await.unwrap()).await;
    assert_eq!(scanned_keys(&users), 5000);
    for id in 5001..5020 {
        db.run(&format!("INSERT INTO users VALUES ({id})")).await;
        assert_finds(&users, &[id], &[id + 1]).await;
        let changed = pool.fetch_all("SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val AND name !~* 'datestyle|timezone|encoding'");
        assert_eq!(changed.await.unwrap().len(), 0);
    }
}

test_on!(a_connection_that_is_not_in_utf8_hides_no_row: postgres, mysql);
async fn a_connection_that_is_not_in_utf8_hides_no_row(db: Db) {
    db.run("CREATE TABLE t (name varchar(20) PRIMARY KEY)").await;
    let settings: &[&str] = db.pick(
        &["SET client_encoding = 'LATIN1'"],
        &["SET NAMES latin1", "SET character_set_connection = latin1"],
        &[],
    );
    for &setting in settings {
        db.run("DELETE FROM t").await;
        with_pool!(db, pool => {
            let options = pool.options().clone().after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(setting).await.map(drop) })
            });
            let pool = options.connect_lazy(&db.url()).unwrap();
            let names = scanned(Keyspace::for_table(&pool, "t", "name").await.unwrap()).await;
            pool.execute("INSERT INTO t VALUES ('οδοσ'), ('bob')").await.unwrap();
            pool.fetch_one("SELECT 1 FROM t WHERE name = 'οδοσ'").await.unwrap();
            assert_finds(&names, &strings(["οδοσ", "bob"]), &strings(["eve"])).await;
        });
    }
}

test_on!(a_materialized_view_is_refused_unless_handlers_read_it_too: postgres);
async fn a_materialized_view_is_refused_unless_handlers_read_it_too(db: Db) {
    db.create_users(10).await;
    db.run(
        "CREATE MATERIALIZED VIEW nightly AS SELECT id FROM users; CREATE INDEX ON nightly (id);
         CREATE VIEW inner_view AS SELECT id FROM nightly; CREATE VIEW outer_view AS TABLE inner_view",
    )
    .await;
    let shared = Connections::from_url(&db.url()).unwrap();
    let allowed = shared.clone().handlers_read_materialized_views();
    for name in ["nightly", "outer_view"] {
        let refusal = Keyspace::<i64>::for_table(&shared, name, "id").await.unwrap_err();
        assert!(matches!(&refusal, TableError::MaterializedView { view, .. } if view == "nightly"));
        assert!(refusal.to_string().contains("handlers_read_materialized_views"));
    }
    assert_finds(&db.keyspace("users", "id").await, &[1], &[11]).await;

    let nightly = scanned(Keyspace::for_table(&allowed, "nightly", "id").await.unwrap()).await;
    db.run("INSERT INTO users VALUES (11); REFRESH MATERIALIZED VIEW nightly").await;
    assert_finds(&nightly, &[1, 11], &[12]).await;
}
