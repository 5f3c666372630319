//! Readiness, permits and errors, over tower's own middleware.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::time::timeout;
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::limit::{ConcurrencyLimit, RateLimitLayer};
use tower::load::Constant;
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::{Layer, Service, ServiceExt};
use tower_miss_guard::{HitRateLayer, Keyspace, plain};

use crate::support::app::{filter_of, users};
use crate::support::table::{Down, Fault, Table};
use crate::support::time::{ms, secs, timed};

const EXISTS: u64 = 1;
/// In the filter and not in storage, so the negative cache answers.
const DELETED: u64 = 2;
const NEVER_EXISTED: u64 = 3;

fn guarded_users() -> (Keyspace<u64>, Table) {
    (users().filter(filter_of([EXISTS, DELETED])).start().unwrap(), Table::with([EXISTS]))
}

async fn ask<S: Service<u64, Error: Debug>>(service: &mut S, id: u64) -> S::Response {
    let answer = async { service.ready().await?.call(id).await };
    timeout(secs(3600), answer).await.expect("the call is blocked").unwrap()
}

/// `limited` lets one call at a time through to `table`.
async fn short_cuts_need_no_permit<S>(users: &Keyspace<u64>, table: &Table, limited: S)
where
    S: Service<u64, Response = Option<u64>, Error: Debug> + Clone + 'static,
{
    let mut idle = users.protect(plain::option()).layer(limited);
    for id in [DELETED, DELETED, NEVER_EXISTED] {
        assert_eq!(ask(&mut idle, id).await, None);
    }
    idle.ready().await.unwrap();
    assert_eq!(ask(&mut idle.clone(), EXISTS).await, Some(EXISTS));

    table.spoil_next_lookup(Fault::Hangs);
    let mut saturating: Vec<_> = (0..4).map(|_| Box::pin(idle.clone().oneshot(EXISTS))).collect();
    for call in &mut saturating {
        let _waiting_or_shed = timeout(ms(10), call).await;
    }
    assert_eq!(table.lookups(), 3);
    for id in [DELETED, NEVER_EXISTED] {
        assert_eq!(timed(ask(&mut idle, id)).await, (None, secs(0)));
    }

    drop(saturating);
    assert_eq!(ask(&mut idle, EXISTS).await, Some(EXISTS));
}

#[tokio::test(start_paused = true)]
async fn absent_keys_neither_hold_nor_wait_for_a_concurrency_limit() {
    let (users, table) = guarded_users();
    short_cuts_need_no_permit(&users, &table, ConcurrencyLimit::new(table.clone(), 1)).await;
}

#[tokio::test(start_paused = true)]
async fn absent_keys_neither_hold_nor_wait_for_a_place_in_a_buffer() {
    let (users, table) = guarded_users();
    let buffered = Buffer::new(ConcurrencyLimit::new(table.clone(), 1), 1);
    short_cuts_need_no_permit(&users, &table, buffered).await;
}

#[tokio::test(start_paused = true)]
async fn absent_keys_are_not_shed() {
    let (users, table) = guarded_users();
    let shedding = LoadShed::new(ConcurrencyLimit::new(table.clone(), 1));
    short_cuts_need_no_permit(&users, &table, shedding).await;
}

#[tokio::test(start_paused = true)]
async fn a_shed_call_keeps_its_error_and_is_not_taken_for_an_absence() {
    let (users, table) = guarded_users();
    let shedding = LoadShed::new(ConcurrencyLimit::new(table.clone(), 1));
    let mut find = users.protect(plain::option()).layer(shedding);
    table.spoil_next_lookup(Fault::Hangs);
    let mut stuck = Box::pin(find.clone().oneshot(DELETED));
    assert!((&mut stuck).now_or_never().is_none());

    assert!(find.clone().oneshot(EXISTS).await.unwrap_err().is::<Overloaded>());
    drop(stuck);
    assert_eq!(ask(&mut find, EXISTS).await, Some(EXISTS));
    assert_eq!(users.report().total.errors, 1);
}

#[tokio::test(start_paused = true)]
async fn absent_keys_do_not_use_up_a_rate_limit() {
    let (users, table) = guarded_users();
    let limited = Buffer::new(RateLimitLayer::new(2, secs(60)).layer(table), 8);
    let mut find = users.protect(plain::option()).layer(limited);

    let ((), took) = timed(async {
        for id in [DELETED, NEVER_EXISTED].repeat(20) {
            assert_eq!(ask(&mut find, id).await, None);
        }
        assert_eq!(ask(&mut find, EXISTS).await, Some(EXISTS));
    })
    .await;
    assert_eq!(took, secs(0));
    assert_eq!(timed(ask(&mut find, EXISTS)).await, (Some(EXISTS), secs(60)));
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_holds_no_permit_even_if_its_future_is_kept() {
    let (users, table) = guarded_users();
    let mut find = users.protect(plain::option()).layer(ConcurrencyLimit::new(table, 1));
    let mut finished = Box::pin(find.clone().oneshot(EXISTS));
    assert_eq!((&mut finished).await, Ok(Some(EXISTS)));
    assert_eq!(ask(&mut find, EXISTS).await, Some(EXISTS));
}

#[tokio::test(start_paused = true)]
async fn no_equal_request_waits_for_a_failed_call_whose_future_is_kept() {
    let (users, table) = guarded_users();
    let mut find = users.protect(plain::option()).layer(table.clone());
    table.spoil_next_lookup(Fault::Fails);
    let mut failed = Box::pin(find.call(EXISTS));
    assert_eq!((&mut failed).await, Err(Down));
    assert_eq!(timed(ask(&mut find, EXISTS)).await, (Some(EXISTS), secs(0)));
}

#[tokio::test(start_paused = true)]
async fn hit_rate_alone_is_ready_only_when_its_inner_service_is() {
    let (users, table) = guarded_users();
    let mut first =
        HitRateLayer::new(&users, plain::option()).layer(ConcurrencyLimit::new(table, 1));
    let mut second = first.clone();

    first.ready().await.unwrap();
    assert!(second.ready().now_or_never().is_none());
    assert_eq!(first.call(EXISTS).await, Ok(Some(EXISTS)));
    assert_eq!(ask(&mut second, EXISTS).await, Some(EXISTS));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_unpolled_leaves_nothing_to_wait_for() {
    let (users, table) = guarded_users();
    let mut find =
        tower_miss_guard::NegativeCacheLayer::new(&users, plain::option()).layer(table.clone());
    drop(find.ready().await.unwrap().call(DELETED));
    assert_eq!(timed(ask(&mut find, DELETED)).await, (None, secs(0)));
    assert_eq!(table.lookups(), 2);
}

/// Fails to become ready while its flag is set.
#[derive(Clone)]
struct Breakable(Table, Arc<AtomicBool>);

impl Service<u64> for Breakable {
    type Response = Option<u64>;
    type Error = Down;
    type Future = <Table as Service<u64>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Down>> {
        Poll::Ready(if self.1.load(SeqCst) { Err(Down) } else { Ok(()) })
    }

    fn call(&mut self, id: u64) -> Self::Future {
        self.0.call(id)
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_drops_a_guarded_service_that_has_failed_for_good() {
    let (users, table) = guarded_users();
    let layer = users.protect(plain::option());
    // The broken one has the lower load, so it is chosen for as long as it is there.
    let endpoints = [(true, 0), (false, 1)].map(|(is_broken, load)| {
        Constant::new(layer.layer(Breakable(table.clone(), Arc::new(is_broken.into()))), load)
    });
    let mut balancer = Balance::new(ServiceList::new(endpoints));
    let mut failures = 0;
    for _ in 0..50 {
        failures += u32::from(balancer.ready().await.unwrap().call(EXISTS).await.is_err());
    }
    assert_eq!((failures, balancer.len(), table.lookups()), (1, 1, 49));
}

#[tokio::test(start_paused = true)]
async fn a_guard_is_ready_again_once_its_inner_service_is() {
    let ((users, table), is_broken) = (guarded_users(), Arc::new(AtomicBool::new(true)));
    let find = users.protect(plain::option()).layer(Breakable(table, is_broken.clone()));
    assert_eq!(find.clone().oneshot(EXISTS).await, Err(Down));
    assert!(find.clone().ready_oneshot().await.is_err());
    is_broken.store(false, SeqCst);
    assert_eq!(find.oneshot(EXISTS).await, Ok(Some(EXISTS)));
}
