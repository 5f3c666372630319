//! The scan holds no long lock, and runs no long statement.

use tower_miss_guard::Keyspace;

use crate::database::{Db, assert_finds, ready, scanned_keys, strings};
use crate::support::time::ms;
use crate::support::until;

const ROWS: u64 = 400_000;

fn progress(users: &Keyspace<i64>) -> Option<u64> {
    users.report().filter.unwrap().scan_progress
}

test_on!(a_migration_or_a_write_need_not_wait_for_the_scan: postgres, mysql, sqlite);
async fn a_migration_or_a_write_need_not_wait_for_the_scan(db: Db) {
    db.create_users(ROWS).await;
    db.run(db.pick("ALTER USER postgres SET statement_timeout = '1s'", "DO 0", "SELECT 1")).await;
    let users = db.builder::<i64>("users", "id").await.unwrap().start().unwrap();
    until("the scan has begun", async || progress(&users) > Some(0)).await;

    db.run("INSERT INTO users VALUES (0); ALTER TABLE users ADD COLUMN age int").await;
    assert!(progress(&users).is_some_and(|keys| keys < ROWS / 2), "{:?}", progress(&users));
    // The scan shares this thread, so it now takes longer than one statement may.
    std::thread::sleep(ms(1100));

    let users = ready(users).await;
    assert_eq!(scanned_keys(&users), ROWS);
    assert_finds(&users, &[0, 1, ROWS as i64], &[-1]).await;
}

test_on!(a_scan_passes_over_nulls_repeats_and_rows_that_no_key_can_name: postgres, mysql, sqlite);
async fn a_scan_passes_over_nulls_repeats_and_rows_that_no_key_can_name(db: Db) {
    db.run("CREATE TABLE t (id bigint); CREATE INDEX by_id ON t (id)").await;
    for id in ["NULL", "-i", "7", "1000 + i"] {
        db.run(&format!("INSERT INTO t SELECT {id} FROM {}", db.series(5000))).await;
    }
    db.run("INSERT INTO t VALUES (8), (255)").await;

    let ids = db.keyspace::<u8>("t", "id").await;
    assert_finds(&ids, &[7, 8, 255], &[]).await;
    assert_eq!(ids.report().confirm.unwrap().queries, 0);
    assert_finds(&ids, &[], &[0, 1, 233]).await;
}

test_on!(a_page_that_the_server_cuts_short_loses_no_key: mysql);
async fn a_page_that_the_server_cuts_short_loses_no_key(db: Db) {
    db.run("CREATE TABLE t (id int, hash varbinary(900), PRIMARY KEY (id, hash))").await;
    db.run(&format!("INSERT INTO t SELECT i, repeat('x', i % 900) FROM {}", db.series(2500))).await;
    db.run("SET GLOBAL max_allowed_packet = 65536").await;

    let keys = db.keyspace::<(i32, Vec<u8>)>("t", ["id", "hash"]).await;
    assert_eq!(scanned_keys(&keys), 2500);
    let all: Vec<_> = (1..=2500).map(|id| (id, vec![b'x'; id as usize % 900])).collect();
    assert_finds(&keys, &all, &[]).await;
    assert_eq!(keys.report().confirm.unwrap().queries, 0);
}

test_on!(a_scan_reads_text_as_it_was_written: postgres, mysql, sqlite);
async fn a_scan_reads_text_as_it_was_written(db: Db) {
    let names = strings(["", ",", "a,b", "s", "t61", "7", " josé", "😀"]);
    db.run("CREATE TABLE t (name varchar(9))").await;
    db.run(&format!("INSERT INTO t VALUES ('{}')", names.join("'), ('"))).await;

    let keys = db.keyspace::<String>("t", "name").await;
    assert_finds(&keys, &names, &[]).await;
    assert_eq!(keys.report().confirm.unwrap().queries, 0);
}
