//! Redis Sentinel and Redis Cluster, while the primary changes, with the manual's access rule.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use redis::RedisConnectionInfo;
use redis::cluster::ClusterClient;
use redis::cluster_read_routing::RandomReplicaStrategy;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use tower_miss_guard::feed::{Action, Change, ChangeFeed, Member, RedisFeed};

use crate::fleet::{Fleet, STREAM, access_rule, users_on};
use crate::rounds::{ROUNDS_AFTER_FAULT, ROUNDS_BEFORE_FAULT, survive};
use crate::servers::{Redis, signal};
use crate::support::until;

fn nodelay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_by_a_sentinel_failover() {
    let primary = Redis::start();
    let replica = Redis::replica_of(primary.port.load(SeqCst)).await;
    [&primary, &replica].iter().for_each(|server| server.run(access_rule()));
    let sentinel = Redis::sentinel("main", &primary);
    let through_sentinel = |_: &str| {
        let user = RedisConnectionInfo::default().set_username("guard").set_password("PASSWORD");
        let node = SentinelNodeConnectionInfo::default().set_redis_connection_info(user);
        let node = Some(node.set_tcp_settings(nodelay()));
        let client =
            SentinelClient::build(vec![sentinel.url()], "main", node, SentinelServerType::Master);
        users_on(RedisFeed::from_sentinel(client.unwrap()))
    };
    let fleet = Fleet::with(&primary, through_sentinel).await;

    survive(&fleet, async |rounds| {
        signal(&primary.process, "STOP");
        rounds.until_redis_is_missed().await;
        fleet.until_resynced(1).await;
        signal(&primary.process, "CONT");
    })
    .await;
    assert_eq!(replica.info::<String>("role").unwrap(), "master");
}

/// `assign` gives the two nodes their slots.
async fn cluster_of_two(assign: impl Fn(&Redis, &Redis)) -> [Redis; 2] {
    let settings = "--cluster-enabled yes --cluster-port {spare} --repl-ping-replica-period 1";
    let nodes = [(); 2].map(|()| Redis::start_with(tempfile::tempdir().unwrap(), settings));
    let [first, second] = &nodes;
    assign(first, second);
    let (_, bus): (String, u16) = second.query("CONFIG GET cluster-port");
    first.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", second.port.load(SeqCst)));
    let is_up = |node: &Redis| node.query::<String>("CLUSTER INFO").contains("state:ok");
    until("the cluster is up", async || nodes.iter().all(is_up)).await;
    nodes
}

async fn survive_a_slot_move(access: &str) {
    let nodes = cluster_of_two(|first, second| {
        first.run("CLUSTER ADDSLOTSRANGE 1 16383");
        second.run("CLUSTER ADDSLOTS 0");
    })
    .await;
    nodes.iter().for_each(|node| node.run(&format!("{} {access}", access_rule())));
    let [from, to] = &nodes;
    let through_cluster = |_: &str| {
        let client = ClusterClient::builder([to.url()]).tcp_settings(nodelay());
        let client = client.username("guard").password("PASSWORD");
        users_on(RedisFeed::from_cluster(client).unwrap())
    };
    let fleet = Fleet::with(from, through_cluster).await;

    survive(&fleet, async |rounds| {
        let slot: u16 = from.query("CLUSTER KEYSLOT users");
        let [from_id, to_id] = [from, to].map(|node| node.query::<String>("CLUSTER MYID"));
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        // One key at a time, with rounds in between.
        let keys_left = || from.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"));
        while let Some(key) = keys_left().pop() {
            from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", to.port.load(SeqCst)));
            rounds.until_more_played(6).await;
        }
        [to, from]
            .iter()
            .for_each(|node| node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")));
        fleet.until_resynced(1).await;
    })
    .await;
    assert!(to.query::<u64>(&format!("XLEN {STREAM}")) >= ROUNDS_BEFORE_FAULT + ROUNDS_AFTER_FAULT);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn no_key_is_hidden_while_a_cluster_moves_the_slot() {
    survive_a_slot_move("+info").await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_slot_move_is_noticed_without_a_replication_id() {
    survive_a_slot_move("-info").await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_cluster_client_that_reads_from_replicas_still_reads_the_feed_on_the_primary() {
    let nodes = cluster_of_two(|first, _| first.run("CLUSTER ADDSLOTSRANGE 0 16383")).await;
    let [primary, replica] = &nodes;
    replica.run(&format!("CLUSTER REPLICATE {}", primary.query::<String>("CLUSTER MYID")));
    let builder =
        || ClusterClient::builder([primary.url()]).read_routing_strategy(RandomReplicaStrategy);
    until("such a client reads from the replica", async || {
        let mut connection = builder().build().unwrap().get_async_connection().await.unwrap();
        let _ = redis::cmd("GET").arg(STREAM).exec_async(&mut connection).await;
        replica.calls("get") > 0
    })
    .await;
    // The replica can no longer sign in to the primary, so it falls behind and still answers.
    replica.run("CONFIG SET masteruser nobody masterauth wrong");
    primary.run("CLIENT KILL TYPE replica");
    replica.run("CONFIG RESETSTAT");

    let feed = RedisFeed::from_cluster(builder()).unwrap();
    let member = Member::new("users", "u64", "instance", Duration::from_secs(10));
    let created = [Change::new(Action::Created, vec![b"7".into()], Duration::ZERO)];
    let start = feed.read(&member, None).await.unwrap().position;
    feed.append(&member, &created).await.unwrap();
    let page = feed.read(&member, Some(&start)).await.unwrap();
    assert_eq!(page.changes, created);

    let mut earlier = Vec::new();
    let mut visit = |change| earlier.push(change);
    feed.look_back(&member, &page.position, Duration::from_secs(60), &mut visit).await.unwrap();
    assert_eq!(earlier, created);
    assert_eq!(["exec", "xrange"].map(|command| replica.calls(command)), [0, 0]);
}
