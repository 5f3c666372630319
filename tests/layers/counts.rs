//! What `HitRateLayer` makes of each way in which a call can end.

use std::future::pending;

use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;
use tower::buffer::Buffer;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{HitRateLayer, Keyspace, note_cache_hit, plain};

use crate::support::app::{Find, filter_of, users};
use crate::support::table::{Down, Row, Table};
use crate::support::time::ms;

const NO_LOOKUP: u64 = 0;
const CACHED: u64 = 1;
const STORED: u64 = 2;
const DELETED: u64 = 3;
const FAILS: u64 = 4;
const PANICS: u64 = 5;
const HANGS: u64 = 6;
const CACHED_AS_ABSENT: u64 = 7;
const NEVER_EXISTED: u64 = 100;

async fn handler(id: u64) -> Row {
    if let CACHED | CACHED_AS_ABSENT = id {
        note_cache_hit();
    }
    sleep(ms(10)).await;
    match id {
        NO_LOOKUP | CACHED | STORED => Ok(Some(id)),
        FAILS => Err(Down),
        PANICS => panic!("the handler panics, as the test asked"),
        HANGS => pending().await,
        _ => Ok(None),
    }
}

fn key_of(&id: &u64) -> Option<u64> {
    (id != NO_LOOKUP).then_some(id)
}

/// Each outcome a different number of times, and those of one round all at once.
async fn send_the_mix(find: &Find) {
    let first = [(CACHED, 2), (STORED, 3), (DELETED, 7), (FAILS, 4), (PANICS, 1), (HANGS, 8)];
    let second = [(DELETED, 9), (NEVER_EXISTED, 10), (NO_LOOKUP, 11)];
    for round in [&first[..], &second] {
        let mut lookups = Vec::new();
        for &(id, callers) in round {
            lookups.extend(find.begin_many(id, callers).await);
        }
        sleep(ms(100)).await;
        lookups.iter().for_each(JoinHandle::abort);
        yield_now().await;
    }
}

/// The counts that are not zero, having checked that they add up.
fn counted(users: &Keyspace<u64>) -> Vec<(&'static str, u64)> {
    let total = users.report().total;
    let counts = [
        ("rejected", total.rejected),
        ("negative", total.negative_hits),
        ("coalesced", total.coalesced),
        ("cache", total.cache_hits),
        ("storage", total.storage_hits),
        ("empty", total.empty_hits),
        ("error", total.errors),
        ("cancelled", total.cancelled),
        ("other", total.other),
    ];
    assert_eq!(counts.iter().map(|(_, count)| count).sum::<u64>(), total.calls);
    counts.into_iter().filter(|&(_, count)| count > 0).collect()
}

#[tokio::test(start_paused = true)]
async fn with_no_guard_beneath_every_missing_key_is_an_empty_hit() {
    let users = users().filter(filter_of(1..10)).start().unwrap();
    let layer = HitRateLayer::new(&users, plain::option().keyed_by(key_of));
    send_the_mix(&Find::new(layer.layer(service_fn(handler)))).await;

    assert_eq!(
        counted(&users),
        [
            ("cache", 2),
            ("storage", 3),
            ("empty", 26),
            ("error", 5),
            ("cancelled", 8),
            ("other", 11)
        ]
    );
    assert_eq!(users.report().total.empty_hit_ratio, 26.0 / 31.0);
}

#[tokio::test(start_paused = true)]
async fn over_the_guards_each_call_is_counted_once_under_its_own_outcome() {
    let users = users().filter(filter_of(1..10)).start().unwrap();
    let lookup = plain::option().keyed_by(key_of);
    send_the_mix(&Find::new(users.protect(lookup).layer(service_fn(handler)))).await;

    let expected = [
        ("rejected", 10),
        ("negative", 9),
        ("coalesced", 6),
        ("cache", 2),
        ("storage", 3),
        ("empty", 1),
        ("error", 5),
        ("cancelled", 8),
        ("other", 11),
    ];
    assert_eq!(counted(&users), expected);
    let total = users.report().total;
    assert_eq!((total.hit_rate, total.absorbed_share), (5.0 / 31.0, 25.0 / 26.0));
}

#[tokio::test(start_paused = true)]
async fn an_absence_from_the_applications_own_cache_is_no_cache_hit() {
    let users = users().start().unwrap();
    let find = Find::new(HitRateLayer::new(&users, plain::option()).layer(service_fn(handler)));
    assert!(!find.finds(CACHED_AS_ABSENT).await);
    assert_eq!(counted(&users), [("negative", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_hit_is_credited_to_its_own_call_only() {
    let users = users().start().unwrap();
    let find = Find::new(users.protect(plain::option()).layer(service_fn(handler)));
    note_cache_hit();
    let answers = tokio::join!(find.finds(STORED), find.finds(CACHED), find.finds(STORED));
    assert_eq!(answers, (true, true, true));
    assert_eq!(counted(&users), [("cache", 1), ("storage", 2)]);
}

#[tokio::test(start_paused = true)]
async fn outcomes_are_heard_through_a_buffer() {
    let users = users().filter(filter_of(1..10)).start().unwrap();
    let guards = tower_miss_guard::BloomGuardLayer::new(&users, plain::option());
    let buffered = Buffer::new(guards.layer(service_fn(handler)), 4);
    let find = HitRateLayer::new(&users, plain::option()).layer(buffered);
    for id in [NEVER_EXISTED, CACHED] {
        find.clone().oneshot(id).await.unwrap();
    }
    assert_eq!(counted(&users), [("rejected", 1), ("cache", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_lookup_in_another_keyspace_is_not_credited_to_its_own() {
    let avatars = Keyspace::builder("avatars").filter(filter_of([1])).start().unwrap();
    let guard = tower_miss_guard::BloomGuardLayer::new(&avatars, plain::option());
    let find_avatar = guard.layer(Table::default());

    let users = users().start().unwrap();
    assert!(!Find::new(users.protect(plain::option()).layer(find_avatar)).finds(7).await);
    assert_eq!(counted(&users), [("empty", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_refusal_panics_is_counted_once() {
    let users: Keyspace<u64> = users().misses_per_second(0.01).start().unwrap();
    let lookup = plain::option().refuse_with(|| -> Down { panic!("the refusal panics") });
    let find: Find = Find::new(users.protect(lookup).layer(Table::default()));
    let mut panics: u64 = 0;
    for id in 0..20 {
        panics += u64::from(find.begin(id).await.await.is_err());
    }
    let total = users.report().total;
    assert!(panics > 0);
    assert_eq!((total.calls, total.errors), (20, panics));
}
