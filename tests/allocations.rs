//! What a call through the layers may allocate. It has its own program, for its own allocator.

#[path = "../benches/support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::FutureExt;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::{
    BloomGuardLayer, Caller, Filter, HitRateLayer, Keyspace, NegativeCacheLayer, NewKeys, Source,
    plain,
};

use self::support::allocations;

/// The allocations of 1,000 calls, after 1,000 that warm the tables up.
fn allocated_by(find: &mut impl Service<u64>, first: u64) -> u64 {
    let mut calls = || {
        for id in first..first + 1000 {
            assert!((&mut *find).oneshot(id).now_or_never().is_some_and(|answer| answer.is_ok()));
        }
        allocations()
    };
    let before = calls();
    calls() - before
}

#[tokio::test(start_paused = true)]
async fn a_found_key_a_negative_hit_and_a_rejection_allocate_nothing_with_detection_on() {
    let filter = Filter::bloom(Source::keys(0..2000), NewKeys::Announced).check_one_in(0);
    let users = Keyspace::<u64>::builder("users").filter(filter).start().unwrap();
    let storage = service_fn(|id: u64| ready(Ok::<_, Infallible>((id < 1000).then_some(id))));
    let mut fused = users.protect(plain::option()).layer(storage);
    let mut stacked = ServiceBuilder::new()
        .layer(HitRateLayer::new(&users, plain::option()))
        .layer(BloomGuardLayer::new(&users, plain::option()))
        .layer(NegativeCacheLayer::new(&users, plain::option()))
        .service(storage);

    for first in [0, 1000, 1_000_000] {
        assert_eq!(
            [allocated_by(&mut fused, first), allocated_by(&mut stacked, first)],
            [0, 0],
            "{first}"
        );
    }
    let total = users.report().total;
    assert_eq!(total.storage_hits, 4000);
    assert!(total.negative_hits >= 2000 && total.rejected > 3900, "{total:?}");
}

#[tokio::test(start_paused = true)]
async fn a_known_key_allocates_nothing_in_a_limit_that_can_refuse() {
    for has_filter in [false, true] {
        let filter = Filter::bloom(Source::keys(0..1000), NewKeys::Announced).check_one_in(0);
        let users = Keyspace::<u64>::builder("users");
        let users = if has_filter { users.filter(filter) } else { users }.start().unwrap();
        // A caller in credit would skip the limit whatever the key, so each call has a new one.
        let callers = Arc::new(AtomicU64::new(0));
        let lookup = plain::option()
            .refuse_with(|| "busy")
            .caller_from(move |_: &u64| Some(Caller::secret(callers.fetch_add(1, Relaxed))));
        let storage = service_fn(|id: u64| ready(Ok::<_, &str>(Some(id))));
        let mut find = users.protect(lookup).layer(storage);

        assert_eq!(allocated_by(&mut find, 0), 0, "with a filter: {has_filter}");

        // A place costs no allocation once the limit is warm, so look for one as well.
        let unfinished = find.call(999);
        assert_eq!(users.report().limit.places_taken, 0, "with a filter: {has_filter}");
        assert_eq!(unfinished.await, Ok(Some(999)));
    }
}
