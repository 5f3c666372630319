//! Who waits for the feed, and for how long. The feed is in memory and the clock is paused.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::future::{join_all, poll_immediate};
use http::{Response, StatusCode};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::feed::{Action, Change};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{AnnounceError, Keyspace, NegativeCacheLayer, PassReason, plain};

use crate::fleet::{Instance, NOBODY};
use crate::support::Logs;
use crate::support::client::request;
use crate::support::feed::{Fault, MemoryFeed};
use crate::support::table::{Statement, Table};
use crate::support::time::timed;

/// The default.
const TIMEOUT: Duration = Duration::from_millis(500);
const LATENCY: Duration = Duration::from_millis(10);

async fn join(feed: &MemoryFeed, table: &Table) -> Instance {
    let instance = Instance::start(table, Keyspace::builder("users").feed(feed.clone()));
    instance.users.ready().await;
    instance
}

async fn instance() -> (MemoryFeed, Table, Instance) {
    let (feed, table) = (MemoryFeed::default(), Table::default());
    feed.log().latency = LATENCY;
    let instance = join(&feed, &table).await;
    (feed, table, instance)
}

fn created(id: u64) -> Change {
    Change::new(Action::Created, vec![id.to_string().into()], Duration::ZERO)
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_rely_on_a_read_that_began_before_it() {
    let (feed, table, instance) = instance().await;
    assert!(instance.hides(7).await);

    let too_late_for_that_read = async {
        sleep(LATENCY / 2).await;
        table.insert(7);
        feed.log().changes.push(created(7));
        tokio::join!(instance.rejects(7), instance.cache_finds(7))
    };
    let answers = tokio::join!(instance.rejects(NOBODY), too_late_for_that_read);
    assert_eq!(answers, (true, (false, true)));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_until_the_last_page_of_a_backlog_is_applied() {
    let (feed, _, instance) = instance().await;
    feed.log().changes.extend((1..=450).map(created));
    assert!(!instance.rejects(450).await);
    assert!(instance.rejects(451).await);
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_share_a_not_found_from_before_its_key_was_announced() {
    let (feed, table, instance) = instance().await;
    let stall = table.lock_only(Statement::Lookup);
    let mut leader = pin!(instance.cache_finds(7));
    assert_eq!(poll_immediate(&mut leader).await, None);

    table.insert(7);
    feed.log().changes.push(created(7));
    let mut follower = pin!(instance.cache_finds(7));
    assert_eq!(poll_immediate(&mut follower).await, None);
    drop(stall);
    assert_eq!(tokio::join!(leader, follower), (false, true));
}

#[tokio::test(start_paused = true)]
async fn one_read_serves_a_flood_of_missing_keys() {
    let (feed, _, instance) = instance().await;
    let before = feed.log().reads;
    let (rejected, took) = timed(join_all((1..=5000).map(|id| instance.rejects(id)))).await;
    assert!(rejected.into_iter().all(|rejected| rejected));
    assert_eq!((feed.log().reads - before, took), (1, LATENCY));
}

#[tokio::test(start_paused = true)]
async fn an_idle_instance_reads_ten_times_a_second_at_most() {
    let (feed, _, instance) = instance().await;
    let before = feed.log().reads;
    sleep(Duration::from_secs(10)).await;
    assert!((80..=100).contains(&(feed.log().reads - before)));
    assert!(instance.health().lag_seconds < Some(0.2));
}

#[tokio::test(start_paused = true)]
async fn a_write_takes_one_append_and_a_record_that_exists_takes_no_read() {
    let (feed, table, writer) = instance().await;
    let _peer = join(&feed, &table).await;
    assert_eq!(timed(writer.create(7)).await.1, LATENCY);
    assert_eq!(timed(writer.finds(7)).await, (true, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_only_the_first_lookups_and_writes_wait_and_one_warning_is_logged() {
    for fault in [Fault::Refuses, Fault::Hangs, Fault::Panics] {
        let logs = Logs::capture();
        let (feed, _, instance) = instance().await;
        assert!(instance.hides(NOBODY).await);

        feed.log().fault = Some(fault);
        let unreachable = Err(AnnounceError::FeedUnreachable);
        let (lookup, write) =
            tokio::join!(timed(instance.rejects(NOBODY)), timed(instance.users.created(&1)));
        assert_eq!((lookup, write), ((false, TIMEOUT / 2), (unreachable.clone(), TIMEOUT)));
        for id in 2..=100 {
            assert_eq!(timed(instance.hides(NOBODY)).await, (false, Duration::ZERO));
            let write = timed(instance.users.created(&id)).await;
            assert_eq!(write, (unreachable.clone(), Duration::ZERO));
        }
        let report = instance.users.report();
        assert_eq!(report.filter.unwrap().not_ready, Some(PassReason::FeedBehind));
        assert!(report.negative_cache.passed[&PassReason::FeedBehind] >= 99);
        let health = instance.health();
        assert!(!health.caught_up && health.error.is_some());
        assert_eq!(health.failed_announcements, 100);

        let before = feed.log().reads;
        sleep(Duration::from_secs(20)).await;
        assert!(feed.log().reads - before < 45, "retries back off");
        feed.log().fault = None;
        instance.users.drained().await;
        instance.until_it_hides(NOBODY).await;
        assert_eq!(feed.log().changes, Vec::from_iter((1..=100).map(created)));
        assert_eq!((logs.lines_with("WARN"), instance.health().error), (1, None), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lookups_do_not_wait_for_a_feed_that_is_always_too_slow() {
    let (feed, _, instance) = instance().await;
    feed.log().latency = TIMEOUT * 3 / 4;
    sleep(TIMEOUT).await;
    for _ in 0..100 {
        assert_eq!(timed(instance.rejects(NOBODY)).await, (false, Duration::ZERO));
        sleep(LATENCY * 7).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_told_to_keep_rejecting_does_so_through_an_outage_and_then_catches_up() {
    let (feed, table) = (MemoryFeed::default(), Table::default());
    let builder = Keyspace::builder("users").feed(feed.clone()).keep_rejecting_during_outages();
    let stubborn = Instance::start(&table, builder);
    stubborn.until_it_hides(7).await;

    feed.log().fault = Some(Fault::Refuses);
    table.insert(7);
    feed.log().changes.push(created(7));
    assert_eq!(timed(stubborn.rejects(7)).await, (true, TIMEOUT / 2), "this is the price");
    sleep(TIMEOUT).await;
    assert_eq!(timed(stubborn.hides(7)).await, (true, Duration::ZERO));

    feed.log().fault = None;
    sleep(TIMEOUT * 2).await;
    assert!(stubborn.knows(7).await);
}

#[tokio::test(start_paused = true)]
async fn an_announcement_fails_once_its_keyspace_has_stopped() {
    let (_, _, instance) = instance().await;
    let announcement = instance.users.created(&7);
    drop(instance);
    assert_eq!(announcement.await, Err(AnnounceError::FeedUnreachable));
}

#[tokio::test(start_paused = true)]
async fn a_gateway_forgets_the_not_found_that_a_peer_gave_while_its_own_announcement_travelled() {
    let (feed, table, gateway) = instance().await;
    let server = Arc::new(join(&feed, &table).await);
    let call_server = service_fn(move |id: u64| {
        let server = server.clone();
        // On a task of its own, since a gateway cannot hear the guards of a remote server.
        let found = tokio::spawn(async move { server.finds(id).await });
        async move { Ok::<_, Infallible>(found.await.unwrap().then_some(id)) }
    });
    let find = NegativeCacheLayer::new(&gateway.users, plain::option()).layer(call_server);

    table.insert(7);
    let announced = gateway.users.created(&7);
    assert_eq!(find.clone().oneshot(7).await, Ok(None));
    announced.await.unwrap();
    assert_eq!(find.oneshot(7).await, Ok(Some(7)));
}

#[tokio::test(start_paused = true)]
async fn one_write_a_second_through_the_drop_in_leaves_repeated_404s_absorbed() {
    static EMPTY_HITS: AtomicU64 = AtomicU64::new(0);
    let feed = MemoryFeed::default();
    let origin = service_fn(|request: http::Request<String>| {
        let is_read = request.method() == "GET";
        EMPTY_HITS.fetch_add(is_read.into(), SeqCst);
        let status = if is_read { StatusCode::NOT_FOUND } else { StatusCode::CREATED };
        async move { Response::builder().status(status).body(String::new()) }
    });
    let mut sites = Vec::new();
    for _ in 0..2 {
        let urls = Keyspace::urls().feed(feed.clone()).start().unwrap();
        urls.ready().await;
        sites.push(urls.protect(by_url()).layer(origin));
    }

    for _second in 0..10 {
        sites[0].clone().oneshot(request("POST /comments", &[])).await.unwrap();
        for site in sites.iter().cycle().take(100) {
            let response = site.clone().oneshot(request("GET /dead-link", &[])).await.unwrap();
            assert_eq!(response.status(), StatusCode::NOT_FOUND);
            sleep(LATENCY).await;
        }
    }
    // Each write empties both caches, so each site asks a few times a second.
    assert!((20..100).contains(&EMPTY_HITS.load(SeqCst)), "{EMPTY_HITS:?} of 1,000");
}

#[tokio::test(start_paused = true)]
async fn an_import_is_queued_as_it_is_read_and_one_too_large_becomes_a_rebuild() {
    let (feed, table, writer) = instance().await;
    let reader = join(&feed, &table).await;
    let mut longest = 0;
    let ids = (1..=1_500_000).inspect(|id| {
        if id % 100_000 == 0 {
            longest = longest.max(writer.health().queued);
        }
    });
    table.insert(1_500_000);
    writer.users.created_all(ids).await.unwrap();

    assert!((3000..4000).contains(&longest), "{longest} messages were queued");
    assert_eq!(feed.log().changes, [Change::gap()]);
    assert!(reader.finds(1_500_000).await && reader.knows(1_500_000).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_does_not_wait_behind_an_import() {
    let (feed, _, writer) = instance().await;
    let import = writer.users.created_all(1000..200_000);
    sleep(LATENCY / 2).await;
    assert_eq!(timed(writer.users.created(&7)).await, (Ok(()), LATENCY * 3 / 2));
    assert!(feed.log().changes.contains(&created(7)));

    import.await.unwrap();
    assert_eq!(feed.log().changes.iter().map(|change| change.keys.len()).sum::<usize>(), 199_001);
}

#[tokio::test(start_paused = true)]
async fn a_write_does_not_wait_behind_what_was_queued_in_an_outage() {
    let (feed, _, writer) = instance().await;
    feed.log().fault = Some(Fault::Refuses);
    for id in 1000..50_000 {
        assert!(writer.users.created(&id).await.is_err());
    }
    sleep(TIMEOUT).await;
    feed.log().fault = None;
    while writer.health().error.is_some() {
        sleep(LATENCY).await;
    }

    let (announced, took) = timed(writer.users.created(&7)).await;
    assert!(announced.is_ok() && took <= LATENCY * 2, "{announced:?} after {took:?}");
    assert!(feed.log().changes.contains(&created(7)) && writer.health().queued > 0);
    writer.users.drained().await;
    assert_eq!(feed.log().changes.len(), 49_001);
}

#[tokio::test(start_paused = true)]
async fn writes_succeed_again_as_soon_as_a_read_gets_through() {
    let (feed, _, writer) = instance().await;
    // Retries are spread at random, so either call may be the first to get through.
    for id in 0..20 {
        feed.log().fault = Some(Fault::Refuses);
        assert!(writer.users.created(&id).await.is_err());
        sleep(TIMEOUT * 10).await;
        feed.log().fault = None;
        while !writer.health().caught_up {
            sleep(LATENCY).await;
        }
        assert!(writer.users.created(&id).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn keeping_on_rejecting_hides_no_key_from_a_request_that_finds_no_room_to_wait() {
    const MAX_WAITING: u64 = 1 << 17;
    let (feed, table) = (MemoryFeed::default(), Table::default());
    let builder = Keyspace::builder("users").feed(feed.clone()).keep_rejecting_during_outages();
    let stubborn = Instance::start(&table, builder);
    stubborn.until_it_hides(NOBODY).await;

    let last = MAX_WAITING + 1;
    feed.log().changes.push(created(last));
    assert_eq!(stubborn.users.existing(1..=last).await, [last]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_keys_takes_one_read() {
    let (feed, _, instance) = instance().await;
    feed.log().changes.push(created(4321));
    let before = feed.log().reads;
    assert_eq!(timed(instance.users.existing(1..=5000)).await, (vec![4321], LATENCY));
    assert_eq!(feed.log().reads - before, 1);
}

#[tokio::test(start_paused = true)]
async fn the_gaps_that_a_fleet_reports_after_one_outage_are_logged_once() {
    let logs = Logs::capture();
    let (feed, _, instance) = instance().await;
    for outage in 1..=2 {
        for _peer in 0..30 {
            feed.log().changes.push(Change::gap());
            instance.rejects(NOBODY).await;
            sleep(LATENCY * 3).await;
        }
        sleep(Duration::from_secs(60)).await;
        assert_eq!(logs.lines_with("may have been missed"), outage);
    }
}
