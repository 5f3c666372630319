//! Many tables on two shared connections. None gets another's answer, and none starves another.

use std::time::Instant;

use futures::future::join_all;
use sqlx::Executor;
use tower_miss_guard::Keyspace;
use tower_miss_guard::table::Connections;

use crate::database::{
    Db, assert_finds, assert_unsure, last_error, ready, scanned, until_it_rejects,
};
use crate::servers::{Proxy, Traffic};
use crate::support::time::{ms, secs, skip};
use crate::support::until;

/// Creates tables `t0`, `t1` and so on, each with its own number as its only id.
async fn create_tables(db: &Db, count: i64) {
    for n in 0..count {
        db.run(&format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY); INSERT INTO t{n} VALUES ({n})"
        ))
        .await;
    }
}

async fn start(shared: &Connections, table: &str) -> Keyspace<i64> {
    scanned(Keyspace::for_table(shared, table, "id").await.unwrap()).await
}

test_on!(many_tenants_take_two_connections_in_a_flood: postgres, mysql);
async fn many_tenants_take_two_connections_in_a_flood(db: Db) {
    let count: i64 = db.pick(400, 100, 0);
    let create = |n| {
        format!(
            "CREATE SCHEMA tenant{n}; CREATE TABLE tenant{n}.users (id bigint PRIMARY KEY) {};
             INSERT INTO tenant{n}.users VALUES ({n});",
            db.pick("", "ENGINE = MEMORY", "")
        )
    };
    db.run(&(0..count).map(create).collect::<String>()).await;
    let shared = Connections::from_url(&db.guard_url().await).unwrap();
    let start = async |n| {
        let builder = Keyspace::<i64>::for_table_lazy(&shared, &format!("tenant{n}.users"), "id");
        scanned(builder.unwrap()).await
    };
    let tenants = join_all((0..count).map(start)).await;
    db.until_the_guard_holds(0).await;

    // The ids that one tenant lacks are those that the next ones have.
    let flood = join_all((0..).zip(&tenants).map(async |(n, users)| {
        let missing: Vec<i64> = (n + 1..n + 20).collect();
        let (rebuilt, ()) = tokio::join!(users.rebuild(), assert_finds(users, &[], &missing));
        rebuilt.unwrap();
        assert_finds(users, &[n], &missing).await;
    }));
    let mut most = 0;
    let watch = until("the flood has ended", async || {
        most = most.max(db.guard_connections().await);
        false
    });
    tokio::select! {
        _ = flood => {}
        () = watch => {}
    }
    assert_eq!(most, 2);
}

test_on!(a_large_tables_scan_does_not_starve_a_small_ones: postgres, mysql, sqlite);
async fn a_large_tables_scan_does_not_starve_a_small_ones(db: Db) {
    create_tables(&db, 1).await;
    db.create_users(200_000).await;
    let shared = with_pool!(db, pool => Connections::new(pool));
    let small = start(&shared, "t0").await;
    // Opens the connection for calls, which on a busy machine can take as long as the large scan.
    assert_finds(&small, &[0], &[2]).await;
    let large = Keyspace::<i64>::for_table(&shared, "users", "id").await.unwrap();
    let large = large.start().unwrap();
    let progress = || large.report().filter.unwrap().scan_progress;
    while progress() <= Some(0) {
        tokio::task::yield_now().await;
    }

    let (rebuilt, ()) = tokio::join!(small.rebuild(), assert_finds(&small, &[0], &[1]));
    rebuilt.unwrap();
    assert!(!large.is_ready());
    assert_finds(&ready(large).await, &[1, 200_000], &[0]).await;
}

test_on!(a_locked_table_hides_no_row_and_holds_up_no_other: postgres, mysql);
async fn a_locked_table_hides_no_row_and_holds_up_no_other(db: Db) {
    create_tables(&db, 4).await;
    let shared = with_pool!(db, pool => Connections::new(pool));
    // With the default `max_wait` of 2 s, which is shorter than the lock.
    let start = async |n| {
        let builder = Keyspace::<i64>::for_table(&shared, &format!("t{n}"), "id").await;
        ready(builder.unwrap().start().unwrap()).await
    };
    let tables = join_all((0..4).map(start)).await;
    let (locked, others) = tables.split_first().unwrap();
    db.run("INSERT INTO t0 VALUES (100); INSERT INTO t1 VALUES (100)").await;
    db.run("INSERT INTO t2 VALUES (100); INSERT INTO t3 VALUES (100)").await;

    let lock = db.pick("BEGIN; LOCK t0", "LOCK TABLES t0 WRITE", "");
    let rebuilt = with_pool!(db, pool => {
        let mut locker = pool.acquire().await.unwrap();
        locker.execute(lock).await.unwrap();
        let rebuilt = locked.rebuild();
        let end = Instant::now() + secs(3);
        let flood_locked = async {
            loop {
                assert_eq!(locked.existing([100, 101]).await, [100, 101]);
            }
        };
        let flood_others = join_all(others.iter().map(async |table| {
            table.rebuild().await.unwrap();
            while Instant::now() < end {
                assert_finds(table, &[100], &[101, 102]).await;
            }
        }));
        tokio::select! {
            () = flood_locked => {}
            _ = flood_others => {}
        }
        locker.execute(db.pick("COMMIT", "UNLOCK TABLES", "")).await.unwrap();
        rebuilt
    });

    // One wait of at most `max_wait` is enough.
    for table in &tables {
        assert_eq!(table.existing([100, 101]).await, [100]);
    }
    rebuilt.await.unwrap();
}

/// A view of `t0` that takes a while to find its row. It finds no other.
async fn create_slow_view(db: &Db, seconds: f64) {
    let sleep = db.pick(
        format!("pg_sleep({seconds})::text = ''"),
        format!("SLEEP({seconds}) = 0"),
        "".into(),
    );
    db.run(&format!(
        "CREATE TABLE pace (is_slow bool); INSERT INTO pace VALUES (false);
         CREATE VIEW slow AS SELECT id FROM t0 WHERE
             CASE WHEN id = 100 AND (SELECT is_slow FROM pace) THEN {sleep} ELSE true END"
    ))
    .await;
}

test_on!(the_answer_to_a_call_that_was_given_up_reaches_no_other_table: postgres, mysql);
async fn the_answer_to_a_call_that_was_given_up_reaches_no_other_table(db: Db) {
    create_tables(&db, 2).await;
    create_slow_view(&db, 0.2).await;
    let shared = with_pool!(db, pool => Connections::new(pool));
    let slow = Keyspace::<i64>::for_table(&shared, "slow", "id").await.unwrap();
    let slow = ready(slow.max_wait(ms(50)).start().unwrap()).await;
    let other = start(&shared, "t1").await;
    db.run("INSERT INTO t0 VALUES (100); UPDATE pace SET is_slow = true").await;

    for id in [200, 300, 400] {
        db.run(&format!("INSERT INTO t1 VALUES ({id})")).await;
        // The late answer finds the first key of two, and the other table has only its second.
        assert_eq!(slow.existing([100, 101]).await, [100, 101]);
        assert_finds(&other, &[id], &[id - 1]).await;
    }
    assert!(last_error(&slow).unwrap().contains("max_wait"));
}

test_on!(a_table_whose_call_runs_out_of_time_sits_out_some_turns: postgres);
async fn a_table_whose_call_runs_out_of_time_sits_out_some_turns(db: Db) {
    create_tables(&db, 2).await;
    create_slow_view(&db, 60.0).await;
    let shared = with_pool!(db, pool => Connections::new(pool));
    let slow = Keyspace::<i64>::for_table(&shared, "slow", "id").await.unwrap();
    // Its call is given up before the server ends it.
    let slow = ready(slow.max_wait(secs(1)).start().unwrap()).await;
    let other = start(&shared, "t1").await;
    db.run("INSERT INTO t0 VALUES (100); UPDATE pace SET is_slow = true").await;

    assert!(slow.may_exist(&100).await);
    assert_finds(&other, &[1], &[2]).await;
    // A statement would have answered this at once.
    assert_unsure(&slow, 101, "took too long").await;

    skip(secs(5)).await;
    until_it_rejects(&slow).await;
}

test_on!(a_table_that_runs_out_of_time_twice_in_a_row_sits_out_twice_as_long: postgres);
async fn a_table_that_runs_out_of_time_twice_in_a_row_sits_out_twice_as_long(db: Db) {
    create_tables(&db, 1).await;
    create_slow_view(&db, 60.0).await;
    // With no row to scan, no retry has a key to ask for, so every call is this test's.
    db.run("DELETE FROM t0").await;
    let shared = with_pool!(db, pool => Connections::new(pool));
    let slow = start(&shared, "slow").await;
    db.run("INSERT INTO t0 VALUES (100); UPDATE pace SET is_slow = true").await;

    for _ in 0..2 {
        assert_unsure(&slow, 100, "took too long").await;
        skip(secs(5)).await;
    }
    assert_unsure(&slow, 101, "took too long").await;
    skip(secs(5)).await;
    assert!(!slow.may_exist(&101).await);

    // That answer has ended the row of timeouts.
    assert_unsure(&slow, 100, "took too long").await;
    skip(secs(5)).await;
    assert!(!slow.may_exist(&102).await);
}

test_on!(a_statement_that_met_silence_is_not_repeated_and_its_table_sits_out: postgres);
async fn a_statement_that_met_silence_is_not_repeated_and_its_table_sits_out(db: Db) {
    create_tables(&db, 2).await;
    let proxy = Proxy::to(db.port());
    let shared = Connections::from_url(&db.through(&proxy, &db.url())).unwrap();
    let silent = Keyspace::<i64>::for_table(&shared, "t0", "id").await.unwrap();
    let silent = ready(silent.max_wait(ms(500)).start().unwrap()).await;
    let other = start(&shared, "t1").await;
    assert_finds(&other, &[1], &[2]).await;

    proxy.set(Traffic::Swallowed);
    assert!(silent.may_exist(&100).await);
    proxy.set(Traffic::Passes);
    skip(secs(7)).await;
    assert_finds(&other, &[1], &[3]).await;
    assert_unsure(&silent, 101, "did not answer").await;
    skip(secs(5)).await;
    until_it_rejects(&silent).await;
}

test_on!(a_table_that_is_dropped_does_not_cost_the_others_their_connection: postgres);
async fn a_table_that_is_dropped_does_not_cost_the_others_their_connection(db: Db) {
    create_tables(&db, 2).await;
    let shared = Connections::from_url(&db.guard_url().await).unwrap();
    let (dropped, other) = (start(&shared, "t0").await, start(&shared, "t1").await);
    drop(shared);
    db.until_the_guard_holds(1).await;
    let process = "SELECT max(pid) FROM pg_stat_activity WHERE usename = 'guard'";
    let before = db.number(process).await;

    db.run("DROP TABLE t0").await;
    skip(secs(2)).await;
    assert_unsure(&dropped, 1, "no table").await;
    assert_finds(&other, &[1], &[2]).await;
    assert_eq!(db.number(process).await, before);
}
