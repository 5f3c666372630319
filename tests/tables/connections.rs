//! A keyspace has at most two connections of its own, and leaves none behind.

use std::time::{Duration, Instant};

use futures::future::join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool, SqlitePool};
use tokio::time::sleep;
use tower_miss_guard::Keyspace;

use crate::database::{Db, assert_finds, last_error, ready, scanned};
use crate::servers::{Postgres, Proxy, Traffic};
use crate::support::until;

/// A URL for a role of its own, whose connections can be counted.
async fn guard_url(db: &Db) -> String {
    let role = db.pick("guard", "guard@localhost", "");
    db.run(&format!("CREATE USER {role}; GRANT SELECT ON users TO {role}")).await;
    db.url_for("guard")
}

async fn connections(db: &Db) -> u64 {
    db.number(db.pick(
        "SELECT count(*) FROM pg_stat_activity WHERE usename = 'guard'",
        "SELECT count(*) FROM information_schema.processlist WHERE user = 'guard'",
        "",
    ))
    .await
}

test_on!(calls_that_are_given_up_on_a_locked_table_do_not_pile_up: postgres, mysql);
async fn calls_that_are_given_up_on_a_locked_table_do_not_pile_up(db: Db) {
    const INSTANCES: u64 = 30;
    db.create_users(2000).await;
    let url = guard_url(&db).await;
    let start = async |_| {
        let builder = Keyspace::<i64>::for_table_at(&url, "users", "id").await.unwrap();
        ready(builder.max_wait(Duration::from_millis(200)).start().unwrap()).await
    };
    let instances = join_all((0..INSTANCES).map(start)).await;
    until("the scans have disconnected", async || connections(&db).await == INSTANCES).await;

    let (lock, unlock) = db.pick(
        ("BEGIN; LOCK users", "COMMIT"),
        ("LOCK TABLES users WRITE", "UNLOCK TABLES"),
        ("", ""),
    );
    let mut most = 0;
    let rebuilds = with_pool!(db, pool => {
        let mut locker = pool.acquire().await.unwrap();
        locker.execute(lock).await.unwrap();
        let rebuilds: Vec<_> = instances.iter().map(Keyspace::rebuild).collect();
        let locked = Instant::now();
        while locked.elapsed() < Duration::from_secs(3) {
            let answers = join_all(instances.iter().map(|users| users.may_exist(&-1))).await;
            assert!(!answers.contains(&false));
            most = most.max(connections(&db).await);
            sleep(Duration::from_millis(20)).await;
        }
        locker.execute(unlock).await.unwrap();
        rebuilds
    });
    assert_eq!(most, 2 * INSTANCES);

    assert!(join_all(rebuilds).await.iter().all(Result::is_ok));
    for users in &instances {
        until("it rejects again", async || !users.may_exist(&-1).await).await;
    }
}

test_on!(keyspaces_on_runtimes_of_their_own_leave_no_connection: postgres, mysql);
async fn keyspaces_on_runtimes_of_their_own_leave_no_connection(db: Db) {
    db.create_users(10).await;
    let url = guard_url(&db).await;
    let test_of_an_app = |waits_for_scan: bool| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let builder = Keyspace::<i64>::for_table_at(&url, "users", "id").await.unwrap();
            if waits_for_scan {
                let users = scanned(builder).await;
                assert_finds(&users, &[1], &[11]).await;
                return users;
            }
            builder.start().unwrap()
        })
    };
    let keyspaces = std::thread::scope(|scope| {
        let twenty = || (0..20).map(|n| test_of_an_app(n % 2 == 0)).collect::<Vec<_>>();
        [(); 10].map(|()| scope.spawn(twenty)).map(|thread| thread.join().unwrap())
    });
    until("all have closed", async || connections(&db).await == 0).await;
    drop(keyspaces);
}

test_on!(the_connection_closes_with_the_keyspace_or_the_pool_or_when_idle: postgres);
async fn the_connection_closes_with_the_keyspace_or_the_pool_or_when_idle(db: Db) {
    db.create_users(10).await;
    let url = guard_url(&db).await;
    let start = async |pool: &PgPool| {
        scanned(Keyspace::<i64>::for_table(pool, "users", "id").await.unwrap()).await
    };
    let until_there_are =
        async |count| until("they have closed", async || connections(&db).await == count).await;

    let pool = PgPool::connect_lazy(&url).unwrap();
    let (first, second) = (start(&pool).await, start(&pool).await);
    until_there_are(2).await;
    drop(first);
    until_there_are(1).await;
    pool.close().await;
    until_there_are(0).await;
    assert!(second.may_exist(&11).await);

    let pool = PgPoolOptions::new().idle_timeout(Duration::from_millis(100));
    let users = start(&pool.connect_lazy(&url).unwrap()).await;
    until_there_are(0).await;
    assert_finds(&users, &[1], &[11]).await;
}

test_on!(handlers_that_hold_the_whole_pool_do_not_starve_the_guard: postgres, mysql, sqlite);
async fn handlers_that_hold_the_whole_pool_do_not_starve_the_guard(db: Db) {
    db.create_users(10).await;
    with_pool!(db, pool => {
        let _held = join_all((0..pool.options().get_max_connections()).map(|_| pool.acquire())).await;
        assert!(pool.try_acquire().is_none());
        assert_finds(&db.keyspace("users", "id").await, &[1], &[11]).await;
    });
}

#[tokio::test]
async fn a_database_in_memory_is_shared_with_the_guard() {
    let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    pool.execute("CREATE TABLE users (id INTEGER PRIMARY KEY)").await.unwrap();
    let users = scanned(Keyspace::for_table(&pool, "users", "id").await.unwrap()).await;
    pool.execute("INSERT INTO users VALUES (1)").await.unwrap();
    assert_finds(&users, &[1], &[2]).await;
}

test_on!(a_closed_connection_fails_no_call_and_a_silent_one_is_replaced: postgres);
async fn a_closed_connection_fails_no_call_and_a_silent_one_is_replaced(db: Db) {
    let Db::Postgres(_, server) = &db else { unreachable!() };
    db.create_users(10).await;
    let proxy = Proxy::to(&server.port);
    let builder = Keyspace::<i64>::for_table_at(&Postgres::url_at(proxy.port), "users", "id").await;
    let users = ready(builder.unwrap().start().unwrap()).await;

    let others = "FROM pg_stat_activity WHERE query ~ 'set_config' AND pid <> pg_backend_pid()";
    assert!(
        db.number(&format!("SELECT count(pg_terminate_backend(pid, 10000)) {others}")).await > 0
    );
    assert_finds(&users, &[1], &[11]).await;

    proxy.set(Traffic::Swallowed);
    assert!(users.may_exist(&11).await);
    proxy.set(Traffic::Passes);
    until("it rejects again", async || !users.may_exist(&12).await).await;
    assert!(last_error(&users).is_some());
}

test_on!(the_server_ends_a_statement_before_its_connection_is_replaced: postgres, mysql);
async fn the_server_ends_a_statement_before_its_connection_is_replaced(db: Db) {
    // The view shows the limit that the guard's statements run under, in milliseconds.
    let limit = db.pick(
        "(SELECT setting::int FROM pg_settings WHERE name = 'statement_timeout')",
        "time_limit()",
        "",
    );
    let (variable, unit) = if crate::servers::MySql::is_mariadb() {
        ("max_statement_time", 1000)
    } else {
        ("max_execution_time", 1)
    };
    let function =
        format!("CREATE FUNCTION time_limit() RETURNS int NO SQL RETURN @@{variable} * {unit}");
    db.run(db.pick("SELECT", &function, "")).await;
    db.run(&format!("CREATE VIEW limits AS SELECT {limit} AS millis")).await;

    for (theirs, ours) in [(0, 10_000), (60_000, 10_000), (5000, 5000)] {
        let for_postgres = format!("ALTER USER postgres SET statement_timeout = {theirs}");
        let for_mysql = format!("SET GLOBAL {variable} = {}", theirs / unit);
        db.run(db.pick(&for_postgres, &for_mysql, "")).await;
        assert_finds(&db.keyspace("limits", "millis").await, &[ours], &[0, 60_000]).await;
    }
}
