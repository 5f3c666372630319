//! Messages that other programs put in the stream.

use crate::fleet::{Fleet, NOBODY, PATIENCE, STREAM, users};
use crate::servers::Redis;
use crate::support::until;

/// Programs in other languages send these lines, so every release must understand them.
#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn version_1_messages_from_outside_take_effect_at_once() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |url| users(url).feed_timeout(PATIENCE)).await;
    let reader = &fleet.instances[0];
    for id in 41..=45 {
        reader.until_it_hides(id).await;
        fleet.table.insert(id);
    }

    redis.run(
        "XADD miss-guard:{users}:stream MAXLEN ~ 100000 * v 1 type u64 op created key 41 key 42",
    );
    assert!(reader.finds(41).await && reader.finds(42).await);
    redis.run("XADD miss-guard:{users}:stream * v 1 type u64 op invalidate key 43");
    assert!(reader.cache_finds(43).await);
    redis.run("XADD miss-guard:{users}:stream * v 1 type u64 op clear");
    assert!(reader.cache_finds(44).await);

    redis.run("XADD miss-guard:{users}:stream * op created key 46 hold_ms 600000 type u64 v 1");
    redis.run("XADD miss-guard:{users}:stream * v 1 type u64 op invalidate key 47");
    assert!(!reader.rejects(46).await);
    reader.until_it_hides(47).await;
    assert!(!reader.cache_finds(46).await);
    fleet.table.insert(46);
    assert!(reader.cache_finds(46).await);
    assert_eq!((fleet.resyncs(), fleet.scans()), ([0; 3], 3));

    redis.run("XADD miss-guard:{users}:stream * v 1 type u64 op resync");
    assert!(reader.finds(45).await && reader.knows(45).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn announcements_are_written_in_version_1() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let users = &fleet.instances[0].users;

    drop((users.created_all([41, 42]), users.invalidate(&43)));
    until("it is announced", async || users.clear().await.is_ok()).await;
    let entries: Vec<(String, Vec<String>)> = redis.query(&format!("XRANGE {STREAM} - + COUNT 3"));
    assert_eq!(
        entries.iter().map(|(_, words)| words.join(" ")).collect::<Vec<_>>(),
        [
            "v 1 type u64 op created key 41 key 42",
            "v 1 type u64 op invalidate key 43",
            "v 1 type u64 op clear"
        ]
    );
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_malformed_or_foreign_message_counts_as_a_gap() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let reader = &fleet.instances[0];
    reader.until_it_hides(7).await;
    fleet.table.insert(7);

    let messages = [
        "hello world",
        "v 2 type u64 op created key 7",
        "type u64 op created key 7",
        "v 1 type string op created key 7",
        "v 1 type u64 op inserted key 7",
        "v 1 type u64 op created",
        "v 1 type u64 op created key 007",
        "v 1 type u64 op created key -7",
        "v 1 type u64 op created key 8 id 7",
        "v 1 type u64 op created op invalidate key 7",
        "v 1 type u64 op created key 7 hold_ms soon",
        "v 1 type u64 op clear key 7",
    ];
    for (message, nth) in messages.iter().zip(1..) {
        redis.run(&format!("XADD {STREAM} * {message}"));
        until(message, async || fleet.resyncs() == [nth; 3]).await;
    }
    assert!(reader.knows(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_foreign_value_under_the_streams_name_turns_the_guards_off_until_it_is_removed() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let instance = &fleet.instances[0];

    redis.run(&format!("SET {STREAM} mine"));
    assert!(instance.users.created(&7).await.is_err());
    assert!(!instance.hides(NOBODY).await);
    assert_eq!(redis.query::<String>(&format!("GET {STREAM}")), "mine");

    redis.run(&format!("DEL {STREAM}"));
    fleet.until_all_hide(NOBODY).await;
}
