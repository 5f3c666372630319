//! Create on one instance and read on the others, round after round, while Redis fails.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use tokio::runtime::Builder;

use crate::fleet::{Fleet, Instance, STREAM, users};
use crate::rounds::{ROUNDS_AFTER_FAULT, ROUNDS_BEFORE_FAULT, survive};
use crate::servers::{Proxy, Redis, Traffic, signal};
use crate::support::until;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server; run scripts/test"]
async fn ten_thousand_keys_created_on_one_instance_are_found_on_the_others() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |_| users(&redis.url())).await;
    let others: u64 = 10_000 - ROUNDS_BEFORE_FAULT - ROUNDS_AFTER_FAULT;
    survive(&fleet, async |rounds| rounds.until_more_at_risk(others).await).await;
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_while_redis_is_killed_and_comes_back_empty() {
    let mut redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    survive(&fleet, async |rounds| {
        redis.kill();
        rounds.until_redis_is_missed().await;
        redis.restart();
        fleet.until_resynced(1).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_when_redis_restarts_from_a_stale_dump() {
    let mut redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    survive(&fleet, async |rounds| {
        // The last instance stands where the dump does, so only the restart shows what it missed.
        fleet.links[2].set(Traffic::Cut);
        redis.run("SAVE");
        rounds.until_more_played(12).await;
        redis.restart();
        assert!(redis.query::<u64>(&format!("XLEN {STREAM}")) >= ROUNDS_BEFORE_FAULT);
        fleet.links[2].set(Traffic::Passes);
        fleet.until_resynced(1).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_while_redis_is_frozen() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    survive(&fleet, async |rounds| {
        signal(&redis.process, "STOP");
        rounds.until_redis_is_missed().await;
        signal(&redis.process, "CONT");
        fleet.until_resynced(1).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_when_redis_is_flushed_or_evicts_a_key() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    survive(&fleet, async |rounds| {
        for (loss, nth) in [
            "FLUSHALL".into(),
            format!("DEL {STREAM}"),
            format!("XGROUP DESTROY {STREAM} miss-guard-name"),
        ]
        .iter()
        .zip(1..)
        {
            redis.run(loss);
            fleet.until_resynced(nth).await;
            rounds.until_more_at_risk(50).await;
        }
    })
    .await;
    assert_eq!(redis.query::<Vec<redis::Value>>(&format!("XINFO GROUPS {STREAM}")).len(), 1);
}

/// Has `remove` take away a message that the last instance has not read.
async fn survive_losing_a_message(remove: impl Fn(&str) -> String) {
    const LOST: u64 = 1 << 40;
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    survive(&fleet, async |rounds| {
        let behind = &fleet.instances[2];
        behind.until_it_hides(LOST).await;
        fleet.links[2].set(Traffic::Cut);
        until("it falls behind", async || !behind.health().caught_up).await;
        fleet.table.insert(LOST);
        let message: String =
            redis.query(&format!("XADD {STREAM} * v 1 type u64 op created key {LOST}"));
        rounds.until_more_played(3).await;
        redis.run(&remove(&message));
        fleet.links[2].set(Traffic::Passes);
        assert!(behind.knows(LOST).await);
        assert!(behind.health().resyncs >= 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_when_the_stream_is_trimmed_past_a_reader() {
    survive_losing_a_message(|_| format!("XTRIM {STREAM} MAXLEN 0")).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_when_an_unread_message_is_deleted() {
    survive_losing_a_message(|message| format!("XDEL {STREAM} {message}")).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_by_a_failover_to_a_replica_that_lags() {
    let mut primary = Redis::start();
    let replication = Proxy::to(&primary.port);
    let replica = Redis::replica_of(replication.port).await;

    let fleet = Fleet::on(&primary).await;
    survive(&fleet, async |rounds| {
        replication.set(Traffic::Swallowed);
        rounds.until_more_at_risk(50).await;
        // The address moves first, so the fleet meets a server that is still read-only.
        primary.kill();
        primary.port.store(replica.port.load(SeqCst), SeqCst);
        until("it refuses", async || replica.info::<String>("errorstat_READONLY").is_some()).await;
        replica.run("REPLICAOF NO ONE");
        fleet.until_resynced(1).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_instance_whose_reader_of_the_feed_is_paused_hides_nothing() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let its_runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let paused = {
        let _entered = its_runtime.enter();
        Instance::start(&fleet.table, users(&redis.url()))
    };
    let (resume, resumed) = mpsc::channel::<()>();
    let ids = (1 << 40)..(1 << 40) + 2;
    survive(&fleet, async |_| {
        for id in ids.clone() {
            paused.until_it_hides(id).await;
        }
        its_runtime.spawn(async move { resumed.recv() });
        // The worst order on waking: requests run before the task that reads the feed.
        for id in ids.clone() {
            fleet.instances[0].create(id).await;
            assert!(paused.finds(id).await);
        }
        drop(resume);
        for id in ids {
            assert!(paused.knows(id).await);
        }
    })
    .await;
    assert_eq!(paused.health().resyncs, 0);
    its_runtime.shutdown_background();
}
