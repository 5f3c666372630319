//! What is announced, and what the other instances do with it.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;

use axum::Router;
use axum::body::Body;
use axum::routing::put;
use futures::future::poll_immediate;
use http::{Request, Response, StatusCode};
use tokio::task::coop::consume_budget;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::axum::path_param;
use tower_miss_guard::http::by_url;
use tower_miss_guard::{AnnounceError, Keyspace};

use crate::fleet::{Fleet, Instance, NOBODY, PATIENCE, STREAM, TIMEOUT, feed, users, users_on};
use crate::servers::{Proxy, Redis, Traffic};
use crate::support::client::request;
use crate::support::table::{Statement, Table};
use crate::support::until;

fn messages(redis: &Redis) -> u64 {
    redis.query(&format!("XLEN {STREAM}"))
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_lookup_that_races_a_change_on_another_instance_stores_nothing() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;

    for id in 1..=3 {
        let stall = fleet.table.lock_only(Statement::Lookup);
        let mut racing = pin!(reader.cache_finds(id));
        assert_eq!(poll_immediate(&mut racing).await, None);
        assert_eq!(reader.lookups(id), 1);
        fleet.table.insert(id);
        let announced = match id {
            1 => writer.users.created(&id),
            2 => writer.users.invalidate(&id),
            _ => writer.users.clear(),
        };
        announced.await.unwrap();
        drop(stall);
        assert!(!racing.await);
        assert!(reader.cache_finds(id).await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn invalidate_forgets_one_absence_everywhere_and_clear_all_but_neither_touches_the_filter() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let writer = &fleet.instances[0];
    // Keys may share a slot and be forgotten together, so several stand by.
    for id in 1..=5 {
        fleet.until_all_hide(id).await;
        fleet.table.insert(id);
    }

    writer.users.invalidate(&1).await.unwrap();
    for instance in &fleet.instances {
        // The filter is asked first, since a key that was found lately skips it.
        assert!(instance.rejects(1).await && instance.cache_finds(1).await);
        assert!(!(instance.cache_finds(2).await && instance.cache_finds(3).await));
    }
    writer.users.clear().await.unwrap();
    for instance in &fleet.instances {
        assert!(instance.rejects(4).await);
        assert!(instance.cache_finds(4).await && instance.cache_finds(5).await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_import_reaches_every_instance_in_few_messages() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis, |url| users(url).feed_timeout(PATIENCE)).await;
    let ids = 1..=50_000;

    fleet.instances[0].users.created_all(ids.clone()).await.unwrap();
    for instance in &fleet.instances {
        instance.until_it_hides(NOBODY).await;
        for id in ids.clone() {
            assert!(!instance.rejects(id).await);
            // The feed's reads share this thread, and would take a long stall for an outage.
            consume_budget().await;
        }
    }
    assert!(messages(&redis) < 200);
    assert_eq!(fleet.resyncs(), [0; 3]);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn only_writes_are_announced() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;

    for id in 1..=100 {
        writer.until_it_hides(id).await;
    }
    writer.users.created_all([]).await.unwrap();
    writer.users.created(&500).await.unwrap();
    assert_eq!(messages(&redis), 1);
    assert!(!reader.cache_finds(1).await);
    assert_eq!(reader.lookups(1), 1, "each instance fills its own cache");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_announcement_that_nobody_awaits_is_sent_all_the_same() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    fleet.until_all_hide(7).await;

    fleet.table.insert(7);
    drop(fleet.instances[0].users.created(&7));
    until("it arrives", async || fleet.instances[1].knows(7).await).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_write_through_the_http_layer_holds_its_response_until_it_is_in_the_stream() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;
    let table = fleet.table.clone();
    let insert = move || async move {
        table.insert(7);
        StatusCode::CREATED
    };
    let by_id = path_param::<u64>("/users/{id}", "id").existence_is_public();
    let app =
        Router::new().route("/users/{id}", put(insert)).route_layer(writer.users.protect(by_id));
    reader.until_it_hides(7).await;

    fleet.links[0].set(Traffic::Held);
    let mut response = app.oneshot(Request::put("/users/7").body(Body::empty()).unwrap());
    assert!(poll_immediate(&mut response).await.is_none());
    assert!(writer.finds(7).await && !reader.finds(7).await);

    fleet.links[0].set(Traffic::Passes);
    assert_eq!(response.await.unwrap().status(), StatusCode::CREATED);
    assert!(reader.finds(7).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_queue_that_overflows_in_an_outage_makes_every_instance_resynchronise() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;
    reader.until_it_hides(7).await;

    fleet.links[0].set(Traffic::Cut);
    assert_eq!(writer.users.clear().await, Err(AnnounceError::FeedUnreachable));
    fleet.table.insert(7);
    drop(writer.users.created(&7));
    let mut longest = 0;
    for _ in 0..30 {
        (0..10_000).for_each(|_| drop(writer.users.clear()));
        longest = longest.max(writer.health().queued);
    }
    assert!((250_000..270_000).contains(&longest), "{longest} were queued");
    assert_eq!(writer.health().queued, 0);

    fleet.links[0].set(Traffic::Passes);
    fleet.until_resynced(1).await;
    assert!(reader.knows(7).await);
    assert!(messages(&redis) < 10);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_stream_is_bounded_and_a_reader_that_keeps_up_does_not_notice() {
    let redis = Redis::start();
    let bounded = |url: &str| users_on(feed(url).max_len(1000)).feed_timeout(PATIENCE);
    let fleet = Fleet::with(&redis, bounded).await;

    for round in 0..10 {
        let burst = (1..=400).map(|id| fleet.instances[0].users.created(&(round * 400 + id)));
        futures::future::try_join_all(burst).await.unwrap();
        fleet.until_all_hide(NOBODY).await;
    }
    assert!((1000..1200).contains(&messages(&redis)));
    assert_eq!(fleet.resyncs(), [0; 3]);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn cancelled_writes_with_long_paths_cannot_grow_the_stream_past_its_size_in_bytes() {
    const MAX_BYTES: u64 = 4 << 20;
    let redis = Redis::start();
    let sites = [(); 2].map(|()| {
        let feed = feed(&redis.url()).max_bytes(MAX_BYTES);
        Keyspace::builder("users").feed(feed).feed_timeout(TIMEOUT).start().unwrap()
    });
    let hangs = service_fn(|_| pending::<Result<Response<String>, Infallible>>());

    // Five times the bound, in lengths that the allocator rounds up by little and by much.
    let mut largest = 0;
    for (round, urls) in (0..100).zip(sites.iter().cycle()) {
        let site = urls.protect(by_url()).layer(hangs);
        let path = "x".repeat([8180, 4100, 2100, 8000][round / 25]);
        for nth in 0..40 {
            let write = site.clone().oneshot(request(&format!("PUT /{round}/{nth}/{path}"), &[]));
            assert!(poll_immediate(write).await.is_none());
        }
        urls.drained().await;
        largest = largest.max(redis.query(&format!("MEMORY USAGE {STREAM} SAMPLES 0")));
    }
    assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&largest), "{largest} bytes");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn other_names_and_other_prefixes_have_feeds_of_their_own() {
    let redis = Redis::start();
    let (link, table) = (Proxy::to(&redis.port), Table::default());
    let url = link.redis_url();
    let [writer, orders, staging] = [
        users(&url),
        Keyspace::builder("orders").feed(feed(&url)).feed_timeout(TIMEOUT),
        users_on(feed(&url).prefix("staging")),
    ]
    .map(|builder| Instance::start(&table, builder));
    for instance in [&writer, &orders, &staging] {
        instance.until_it_hides(7).await;
    }

    writer.create(7).await;
    orders.until_it_hides(7).await;
    staging.until_it_hides(7).await;
    assert_eq!(table.scans(), 3);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_writer_that_waits_until_its_queue_is_drained_can_exit_and_hide_nothing() {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let [writer, reader, _] = &fleet.instances;
    reader.until_it_hides(8).await;
    assert_eq!(poll_immediate(writer.users.drained()).await, Some(()));

    fleet.links[0].set(Traffic::Cut);
    for id in [7, 8] {
        fleet.table.insert(id);
        assert_eq!(writer.users.created(&id).await, Err(AnnounceError::FeedUnreachable));
        assert_eq!(poll_immediate(writer.users.drained()).await, None);
    }

    fleet.links[0].set(Traffic::Passes);
    writer.users.drained().await;
    fleet.links[0].set(Traffic::Cut);
    assert!(reader.finds(7).await && reader.finds(8).await);
}
