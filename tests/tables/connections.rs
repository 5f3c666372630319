//! A keyspace has at most two connections of its own, and leaves none behind.

use std::time::Instant;

use futures::future::join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteLockingMode, SqlitePoolOptions};
use sqlx::{Executor, PgPool, SqlitePool};
use tokio::time::sleep;
use tower_miss_guard::Keyspace;

use crate::database::{Db, assert_finds, last_error, ready, scanned, until_it_rejects};
use crate::servers::{Postgres, Proxy, Traffic};
use crate::support::time::{ms, secs, skip};
use crate::support::until;

test_on!(idle_instances_with_thirty_tables_each_hold_no_connection: postgres, mysql);
async fn idle_instances_with_thirty_tables_each_hold_no_connection(db: Db) {
    for table in 0..30 {
        db.run(&format!("CREATE TABLE t{table} (id int PRIMARY KEY)")).await;
    }
    let url = db.guard_url().await;
    // Either server takes fewer connections than there are keyspaces.
    let mut keyspaces = Vec::new();
    for _instance in 0..db.pick(4, 6, 0) {
        let start = async |table| {
            let builder = Keyspace::<i64>::for_table_at(&url, &format!("t{table}"), "id").await;
            ready(builder.unwrap().start().unwrap()).await
        };
        keyspaces.extend(join_all((0..30).map(start)).await);
        db.until_the_guard_holds(0).await;
    }
    assert_finds(&keyspaces[0], &[], &[1]).await;
}

test_on!(the_querys_connection_closes_after_ten_idle_seconds: postgres, mysql);
async fn the_querys_connection_closes_after_ten_idle_seconds(db: Db) {
    db.create_users(10).await;
    let builder = Keyspace::<i64>::for_table_at(&db.guard_url().await, "users", "id").await;
    let users = scanned(builder.unwrap()).await;
    db.until_the_guard_holds(0).await;

    assert_finds(&users, &[1], &[11]).await;
    skip(secs(5)).await;
    assert_eq!(db.guard_connections().await, 1);
    skip(secs(5)).await;
    db.until_the_guard_holds(0).await;

    db.run("INSERT INTO users VALUES (11)").await;
    assert_finds(&users, &[11], &[12]).await;
}

test_on!(calls_that_are_given_up_on_a_locked_table_do_not_pile_up: postgres, mysql);
async fn calls_that_are_given_up_on_a_locked_table_do_not_pile_up(db: Db) {
    const INSTANCES: u64 = 10;
    db.create_users(2000).await;
    let url = db.guard_url().await;
    let start = async |_| {
        let builder = Keyspace::<i64>::for_table_at(&url, "users", "id").await.unwrap();
        ready(builder.max_wait(ms(50)).start().unwrap()).await
    };
    let instances = join_all((0..INSTANCES).map(start)).await;
    db.until_the_guard_holds(0).await;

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
        while most < 2 * INSTANCES || locked.elapsed() < secs(1) {
            let answers = join_all(instances.iter().map(|users| users.may_exist(&-1))).await;
            assert!(!answers.contains(&false));
            assert!(locked.elapsed() < secs(9), "only {most} have connected");
            most = most.max(db.guard_connections().await);
            sleep(ms(20)).await;
        }
        locker.execute(unlock).await.unwrap();
        rebuilds
    });
    assert_eq!(most, 2 * INSTANCES);

    assert!(join_all(rebuilds).await.iter().all(Result::is_ok));
    for users in &instances {
        until_it_rejects(users).await;
    }
}

test_on!(keyspaces_on_runtimes_of_their_own_leave_no_connection: postgres, mysql);
async fn keyspaces_on_runtimes_of_their_own_leave_no_connection(db: Db) {
    db.create_users(10).await;
    let url = db.guard_url().await;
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
        let several = || (0..6).map(|n| test_of_an_app(n % 2 == 0)).collect::<Vec<_>>();
        [(); 4].map(|()| scope.spawn(several)).map(|thread| thread.join().unwrap())
    });
    db.until_the_guard_holds(0).await;
    drop(keyspaces);
}

test_on!(the_connection_closes_with_the_keyspace_or_the_pool_or_when_idle: postgres);
async fn the_connection_closes_with_the_keyspace_or_the_pool_or_when_idle(db: Db) {
    db.create_users(10).await;
    let url = db.guard_url().await;
    let start = async |pool: &PgPool| {
        let users = scanned(Keyspace::<i64>::for_table(pool, "users", "id").await.unwrap()).await;
        assert_finds(&users, &[1], &[11]).await;
        users
    };

    let pool = PgPool::connect_lazy(&url).unwrap();
    let (first, second) = (start(&pool).await, start(&pool).await);
    db.until_the_guard_holds(2).await;
    drop(first);
    db.until_the_guard_holds(1).await;
    pool.close().await;
    db.until_the_guard_holds(0).await;
    assert!(second.may_exist(&11).await);

    let pool = PgPoolOptions::new().idle_timeout(ms(100));
    let users = start(&pool.connect_lazy(&url).unwrap()).await;
    db.until_the_guard_holds(0).await;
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

#[tokio::test]
async fn an_app_that_locks_its_sqlite_file_exclusively_can_write_and_is_guarded() {
    for journal in [SqliteJournalMode::Delete, SqliteJournalMode::Wal] {
        for has_connected in [false, true] {
            let db = Db::sqlite().await;
            db.create_users(10).await;
            with_pool!(db, pool => pool.close().await);
            let options: SqliteConnectOptions = db.url().parse().unwrap();
            let options = options.locking_mode(SqliteLockingMode::Exclusive).journal_mode(journal);
            let pool = SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options);
            if has_connected {
                pool.execute("INSERT INTO users VALUES (0)").await.unwrap();
            }

            let users = scanned(Keyspace::for_table(&pool, "users", "id").await.unwrap()).await;
            assert_finds(&users, &[1], &[11]).await;
            pool.execute("INSERT INTO users VALUES (11)").await.unwrap();
            assert_finds(&users, &[11], &[12]).await;
            users.rebuild().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_pool_may_come_behind_a_reference_or_an_arc() {
    let pool = std::sync::Arc::new(SqlitePool::connect("sqlite::memory:").await.unwrap());
    pool.execute("CREATE TABLE users (id INTEGER PRIMARY KEY)").await.unwrap();
    let borrowed: &SqlitePool = &pool;
    Keyspace::<i64>::for_table(&borrowed, "users", "id").await.map(drop).unwrap();
    // It can be spawned, too.
    let start = async move { Keyspace::<i64>::for_table(&pool, "users", "id").await.map(drop) };
    tokio::spawn(start).await.unwrap().unwrap();
}

test_on!(a_closed_connection_fails_no_call_and_a_silent_one_is_replaced: postgres);
async fn a_closed_connection_fails_no_call_and_a_silent_one_is_replaced(db: Db) {
    let Db::Postgres(_, server) = &db else { unreachable!() };
    db.create_users(10).await;
    let proxy = Proxy::to(&server.port);
    let builder = Keyspace::<i64>::for_table_at(&Postgres::url_at(proxy.port), "users", "id").await;
    let users = ready(builder.unwrap().start().unwrap()).await;

    assert_finds(&users, &[1], &[11]).await;

    let others = "FROM pg_stat_activity WHERE query ~ 'set_config' AND pid <> pg_backend_pid()";
    assert!(
        db.number(&format!("SELECT count(pg_terminate_backend(pid, 10000)) {others}")).await > 0
    );
    assert_finds(&users, &[1], &[11]).await;

    proxy.set(Traffic::Swallowed);
    assert!(users.may_exist(&11).await);
    proxy.set(Traffic::Passes);
    skip(secs(15)).await;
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
