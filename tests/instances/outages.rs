//! What happens when Redis fails for all, and when one instance loses its link.

use std::time::Duration;

use tower_miss_guard::AnnounceError;

use crate::fleet::{Fleet, Instance, NOBODY, PATIENCE, TIMEOUT, filter, users};
use crate::servers::{Proxy, Redis, Traffic, signal};
use crate::support::table::Table;
use crate::support::until;

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_key_created_while_the_writer_is_cut_off_arrives_when_its_link_is_back() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;
    fleet.until_all_hide(7).await;

    fleet.links[0].set(Traffic::Cut);
    fleet.table.insert(7);
    let announced = writer.users.created(&7);
    assert!(writer.finds(7).await);
    assert_eq!(announced.await, Err(AnnounceError::FeedUnreachable));
    reader.until_it_hides(7).await;

    fleet.links[0].set(Traffic::Passes);
    writer.users.drained().await;
    assert!(reader.finds(7).await);
    fleet.until_all_hide(NOBODY).await;
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_that_alone_lost_its_link_replays_what_it_missed_with_no_scan() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, deaf, _] = &fleet.instances;
    for (id, fault) in (1..).zip([Traffic::Cut, Traffic::Held, Traffic::Swallowed]) {
        deaf.until_it_hides(id).await;
        fleet.links[1].set(fault);
        writer.create(id).await;
        assert!(deaf.finds(id).await);
        assert!(deaf.users.clear().await.is_err(), "it is out for as long as an outage");

        fleet.links[1].set(Traffic::Passes);
        deaf.users.drained().await;
        assert!(deaf.knows(id).await);
    }
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));
}

/// Commits 50 rows while Redis is frozen, and loses the announcements with their writer.
async fn lose_a_writer(redis: &Redis, table: &Table) {
    let link = Proxy::to(&redis.port);
    let writer = Instance::around(table, users(&link.redis_url()));
    writer.users.ready().await;
    signal(&redis.process, "STOP");
    link.set(Traffic::Swallowed);
    for id in 1..=50 {
        table.insert(id);
        assert!(writer.users.created(&id).await.is_err());
    }
}

async fn assert_knows_all(instance: &Instance) {
    for id in 1..=50 {
        assert!(instance.finds(id).await && instance.knows(id).await, "{id} was lost");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn keys_committed_while_redis_is_frozen_are_found_although_their_writer_died() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    fleet.until_all_hide(50).await;
    lose_a_writer(&redis, &fleet.table).await;
    signal(&redis.process, "CONT");
    for instance in &fleet.instances {
        assert_knows_all(instance).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_snapshot_from_before_an_outage_is_not_trusted_by_an_instance_that_starts_during_it() {
    let (redis, dir, table) = (Redis::start(), tempfile::tempdir().unwrap(), Table::default());
    let path = dir.path().join("users.snapshot");
    let start =
        || Instance::around(&table, users(&redis.url()).filter(filter(&table).snapshot(&path)));
    start().users.rebuild().await.unwrap();

    lose_a_writer(&redis, &table).await;
    let restarted = start();
    assert!(restarted.users.clear().await.is_err());
    signal(&redis.process, "CONT");
    assert_knows_all(&restarted).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_lone_instance_takes_the_loss_of_its_link_for_an_outage_but_not_a_pause_of_its_own() {
    let (redis, table) = (Redis::start(), Table::default());
    let link = Proxy::to(&redis.port);
    let lone = Instance::start(&table, users(&link.redis_url()));
    lone.until_it_hides(NOBODY).await;

    // Just after a read, so that none is in flight.
    assert!(lone.rejects(NOBODY).await);
    std::thread::sleep(TIMEOUT);
    lone.until_it_hides(NOBODY).await;
    assert_eq!(table.scans(), 1);

    link.set(Traffic::Cut);
    assert!(lone.users.clear().await.is_err());
    table.insert(7);
    link.set(Traffic::Passes);
    assert!(lone.knows(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_freeze_shorter_than_the_timeout_fails_no_write_and_causes_no_scan() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |url| users(url).feed_timeout(PATIENCE)).await;
    fleet.until_all_hide(7).await;

    signal(&redis.process, "STOP");
    fleet.table.insert(7);
    let announced = tokio::spawn(fleet.instances[0].users.created(&7));
    tokio::time::sleep(Duration::from_secs(1)).await;
    signal(&redis.process, "CONT");
    assert_eq!(announced.await.unwrap(), Ok(()));
    assert!(fleet.instances[1].knows(7).await);
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn while_redis_has_no_room_for_announcements_nothing_is_rejected() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;
    reader.until_it_hides(7).await;

    redis.run("CONFIG SET maxmemory 1");
    fleet.table.insert(7);
    assert!(writer.users.created(&7).await.is_err());
    assert!(reader.finds(7).await);
    assert!(reader.health().error.unwrap().contains("maxmemory"));
    redis.run("CONFIG SET maxmemory 0");
    assert!(reader.knows(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_that_starts_without_redis_passes_everything_until_it_joins() {
    let redis = Redis::start();
    let link = Proxy::to(&redis.port);
    link.set(Traffic::Cut);
    let builder = users(&link.redis_url()).keep_rejecting_during_outages();
    let instance = Instance::start(&Table::default(), builder);

    assert_eq!(instance.users.clear().await, Err(AnnounceError::FeedUnreachable));
    assert!(!instance.hides(NOBODY).await);
    assert_eq!(instance.health().lag_seconds, None);

    link.set(Traffic::Passes);
    instance.users.ready().await;
    instance.until_it_hides(NOBODY).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_that_joins_during_a_hold_off_remembers_no_absence() {
    let redis = Redis::start();
    let (table, lag) = (Table::default(), Duration::from_secs(3600));
    let writer = Instance::start(&table, users(&redis.url()).hold_off(lag));
    until("it is announced", async || writer.users.created(&7).await.is_ok()).await;

    let late = Instance::around(&table, users(&redis.url()).hold_off(lag));
    late.users.ready().await;
    assert!(!late.cache_finds(7).await, "the replica lags");
    table.insert(7);
    assert!(late.cache_finds(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_write_is_the_same_three_commands_whether_or_not_its_peers_can_hear() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |url| users(url).feed_timeout(Duration::from_secs(10))).await;
    let [writer, silent, _] = &fleet.instances;

    fleet.links[1].set(Traffic::Held);
    fleet.links[2].set(Traffic::Cut);
    redis.run("CONFIG RESETSTAT");
    for id in 1..=20 {
        writer.users.created(&id).await.unwrap();
    }
    assert!(silent.health().caught_up, "the writes ended before the peer missed the feed");
    assert_eq!(["xadd", "hincrby", "hget"].map(|command| redis.calls(command)), [20; 3]);
    assert!(redis.calls("exec") < 10, "writes cause no reads");
}
