//! What a call through the layers may allocate. It has its own program, for its own allocator.

#[path = "../benches/support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::future::ready;

use futures::FutureExt;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_miss_guard::{
    BloomGuardLayer, Filter, HitRateLayer, Keyspace, NegativeCacheLayer, NewKeys, Source, plain,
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
