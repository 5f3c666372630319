//! When a fleet scans, and when a snapshot saves it the trouble.

use std::path::Path;
use std::time::Duration;

use crate::fleet::{Fleet, Instance, NOBODY, STREAM, filter, users};
use crate::servers::Redis;
use crate::support::table::Statement;
use crate::support::until;

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn after_a_gap_the_instances_scan_one_at_a_time_and_hide_nothing_meanwhile() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    fleet.until_all_hide(7).await;
    fleet.table.insert(7);

    let stall = fleet.table.lock_only(Statement::Scan);
    redis.run("FLUSHALL");
    fleet.until_resynced(1).await;
    until("one scans", async || fleet.scans() > 3).await;
    // A read is a transaction with one SET in it.
    let asked_for_turn = || redis.calls("set").saturating_sub(redis.calls("exec"));
    let asked = asked_for_turn();
    until("the others ask again", async || asked_for_turn() > asked + 10).await;
    assert_eq!(fleet.scans(), 4);
    for instance in &fleet.instances {
        assert!(instance.finds(7).await);
    }

    drop(stall);
    for instance in &fleet.instances {
        assert!(instance.knows(7).await);
    }
    assert_eq!(fleet.scans(), 6);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_scan_that_hangs_delays_the_others_by_the_stagger_limit_only() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |url| users(url).max_stagger(Duration::from_secs(1))).await;

    let _stall = fleet.table.lock_only(Statement::Scan);
    redis.run("FLUSHALL");
    until("all scan", async || fleet.scans() == 6).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_key_created_elsewhere_during_a_scan_survives_the_swap() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, scanner, _] = &fleet.instances;

    let stall = fleet.table.lock_only(Statement::Scan);
    let rebuilt = scanner.users.rebuild();
    until("it has read the table", async || fleet.scans() == 4).await;
    writer.create(7).await;
    drop(stall);
    rebuilt.await.unwrap();
    assert!(scanner.knows(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_new_instance_admits_recent_keys_that_its_scan_of_a_replica_lacks() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let writer = &fleet.instances[0].users;
    (1..200).for_each(|id| drop(writer.created(&id)));
    until("they are announced", async || writer.created(&200).await.is_ok()).await;

    let late = Instance::start(&fleet.table, users(&redis.url()));
    late.until_it_hides(NOBODY).await;
    for id in 1..=200 {
        assert!(!late.rejects(id).await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn one_call_after_an_import_makes_every_instance_rebuild_once() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    fleet.until_all_hide(7).await;

    fleet.table.insert(7);
    fleet.instances[0].users.rebuild_everywhere().await.unwrap();
    for instance in &fleet.instances {
        assert!(instance.finds(7).await);
    }
    for instance in &fleet.instances {
        assert!(instance.knows(7).await);
    }
    assert_eq!((fleet.resyncs(), fleet.scans()), ([1; 3], 6));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_that_finds_a_key_that_nobody_announced_tells_the_others() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let checking = users(&redis.url()).filter(filter(&fleet.table).check_one_in(1000));
    let finder = Instance::around(&fleet.table, checking);
    finder.users.ready().await;
    fleet.until_all_hide(7).await;

    fleet.table.insert(7);
    assert!(finder.rejects(7).await);
    assert!(!finder.rejects(7).await, "the second request is checked");
    finder.users.drained().await;
    for instance in &fleet.instances {
        assert!(instance.finds(7).await);
    }
    assert_eq!(redis.query::<u64>(&format!("XLEN {STREAM}")), 1);
}

fn with_snapshot(fleet: &Fleet, redis: &Redis, path: &Path) -> Instance {
    Instance::around(&fleet.table, users(&redis.url()).filter(filter(&fleet.table).snapshot(path)))
}

/// Saves a snapshot that has id 1, creates 2 to 500, runs `meanwhile`, and starts an instance from
/// the snapshot. Returns how often that one scanned.
async fn scans_after_a_snapshot(meanwhile: &str) -> u64 {
    let (redis, dir) = (Redis::start(), tempfile::tempdir().unwrap());
    let (fleet, path) = (Fleet::on(&redis).await, dir.path().join("users.snapshot"));
    fleet.table.insert(1);
    let nightly_job = with_snapshot(&fleet, &redis, &path);
    until("it is saved", async || path.exists()).await;
    drop(nightly_job);

    for id in 2..500 {
        fleet.table.insert(id);
        drop(fleet.instances[0].users.created(&id));
    }
    fleet.instances[0].create(500).await;
    assert!(fleet.instances[1].knows(500).await);
    redis.run(meanwhile);

    let fresh = with_snapshot(&fleet, &redis, &path);
    fresh.until_it_hides(NOBODY).await;
    for id in 1..=500 {
        assert!(fresh.finds(id).await, "{id} was lost");
    }
    fresh.users.report().filter.unwrap().rebuilds
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_new_instance_loads_a_snapshot_and_catches_up_without_a_scan() {
    assert_eq!(scans_after_a_snapshot("PING").await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_new_instance_scans_when_the_stream_no_longer_reaches_its_snapshot() {
    assert_eq!(scans_after_a_snapshot(&format!("XTRIM {STREAM} MAXLEN 400")).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_new_instance_scans_when_its_snapshot_is_from_before_a_flush() {
    assert_eq!(scans_after_a_snapshot("FLUSHALL").await, 1);
}
