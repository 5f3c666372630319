//! The task that decides when a filter is rebuilt or reloaded.

use std::future::pending;
use std::mem;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::core::Core;
use super::rebuild::Builder;
use crate::clock::Moment;
use crate::error::{RebuildError, SnapshotError};
use crate::filter::increasing::{POLL_EVERY, STALE_AFTER};
use crate::filter::{FilterState, Plan};
use crate::stats::Event;
use crate::sync::lock;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(600);
const SNAPSHOT_POLL: Duration = Duration::from_secs(2);

type Waiters = watch::Sender<Option<Result<(), RebuildError>>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Keys so far in the scan that is running.
    pub(crate) progress: Option<Arc<AtomicU64>>,
    pub(crate) last_rebuild: Option<(Moment, Duration)>,
    pub(crate) rebuild_error: Option<RebuildError>,
    pub(crate) snapshot_error: Option<SnapshotError>,
}

/// The task's inbox, and what it has to tell.
#[derive(Default)]
pub(crate) struct Rebuilds {
    pub(crate) doubted: Notify,
    requested: Notify,
    /// Everyone who waits for the next scan to begin and end. `None` if none ever will.
    next: Mutex<Option<Waiters>>,
    pub(crate) history: Mutex<History>,
}

impl Rebuilds {
    pub(super) fn new(can_scan: bool) -> Self {
        Self { next: Mutex::new(can_scan.then(Waiters::default)), ..Self::default() }
    }

    pub(super) fn request(&self) -> impl Future<Output = Result<(), RebuildError>> + use<> {
        let next = lock(&self.next);
        let result = next.as_ref().map(Waiters::subscribe);
        self.requested.notify_one();
        async move {
            let mut result = result.ok_or(RebuildError::NoSource)?;
            let result = result.wait_for(Option::is_some).await.map(|result| result.clone());
            result.ok().flatten().unwrap_or(Err(RebuildError::Stopped))
        }
    }

    /// The scan that begins now serves every request made so far.
    fn take_requests(&self) -> Option<Waiters> {
        let mut next = lock(&self.next);
        self.requested.notified().now_or_never();
        next.as_mut().map(mem::take)
    }
}

/// Fails the requests that a task which has stopped would leave waiting.
struct CloseRequests<'a>(&'a Rebuilds);

impl Drop for CloseRequests<'_> {
    fn drop(&mut self) {
        if let Some(next) = &*lock(&self.0.next) {
            next.send_replace(Some(Err(RebuildError::Stopped)));
        }
    }
}

struct Upkeep<'a> {
    core: &'a Core,
    filter: &'a FilterState,
    builder: Builder<'a>,
    ticks: BoxStream<'static, ()>,
    /// When to scan next, for the schedule or for a retry.
    due: Option<Moment>,
    /// The wait before the last retry, while scans fail.
    back_off: Option<Duration>,
}

pub(super) async fn keep_filter(core: Arc<Core>, mut plan: Plan) {
    let Some(filter) = &core.filter else { return };
    let _close = CloseRequests(&core.rebuilds);
    let ticks = plan.ticks.take().unwrap_or_else(|| stream::empty().boxed());
    let ticks = AssertUnwindSafe(ticks).catch_unwind().map(drop).chain(stream::pending()).boxed();
    let builder = Builder::new(&core, filter, plan);
    let mut upkeep = Upkeep { core: &core, filter, builder, ticks, due: None, back_off: None };

    upkeep.reload().await;
    if filter.time_left(core.clock.now()).is_none_or(|left| left.is_zero()) {
        upkeep.rebuild().await;
    }
    loop {
        upkeep.wait().await;
        upkeep.rebuild().await;
    }
}

impl Upkeep<'_> {
    /// Returns when it is time to scan, and picks up snapshots meanwhile.
    async fn wait(&mut self) {
        let (core, filter) = (self.core, self.filter);
        let can_scan = self.builder.can_scan();
        let mut ticked = false;
        let mut polls = interval(SNAPSHOT_POLL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let now = core.clock.now();
            let due_in = match (self.due, self.back_off, filter.time_left(now)) {
                (due, Some(_), _) => due.map(|due| due.since(now)),
                (_, None, None) => Some(Duration::ZERO),
                _ if ticked => Some(Duration::ZERO),
                // A filter that was too old on arrival must not cause one scan after another.
                (due, None, Some(left)) => {
                    let expiry = left.max(FIRST_RETRY);
                    Some(due.map_or(expiry, |due| due.since(now).min(expiry)))
                }
            };
            let due = async {
                match due_in.filter(|_| can_scan) {
                    Some(wait) => sleep(wait).await,
                    None => pending().await,
                }
                if let Some(peers) =
                    core.peers.as_ref().filter(|peers| peers.position.borrow().is_some())
                {
                    peers.wait_for_turn().await;
                }
            };
            tokio::pin!(due);
            // Only what changes the plan may restart the wait for a turn.
            loop {
                tokio::select! {
                    () = &mut due => return,
                    () = core.rebuilds.requested.notified(), if can_scan => return,
                    () = core.rebuilds.doubted.notified(), if due_in != Some(Duration::ZERO) => break,
                    _ = self.ticks.next(), if !ticked => {
                        ticked = true;
                        break;
                    }
                    _ = polls.tick(), if self.builder.has_snapshot() => {
                        if self.reload().await {
                            break;
                        }
                    }
                }
            }
        }
    }

    fn schedule_after(&mut self, built: SystemTime) {
        let due_in = self.builder.schedule().due_in(built, SystemTime::now());
        (self.due, self.back_off) = (due_in.map(|wait| self.core.clock.now().plus(wait)), None);
    }

    async fn reload(&mut self) -> bool {
        let built = self.builder.reload().await;
        built.map(|built| self.schedule_after(built)).is_some()
    }

    async fn rebuild(&mut self) {
        let Some(waiters) = self.core.rebuilds.take_requests() else { return };
        let result = self.builder.rebuild().await;
        match &result {
            Ok(()) => self.schedule_after(SystemTime::now()),
            Err(error) => {
                self.core.stats.event(Event::RebuildFailed);
                let back_off = self.back_off.map_or(FIRST_RETRY, |last| (last * 2).min(LAST_RETRY));
                let wait = back_off.mul_f64(1.0 - fastrand::f64() / 4.0);
                (self.due, self.back_off) =
                    (Some(self.core.clock.now().plus(wait)), Some(back_off));
                tracing::warn!(%error, retry_in = ?wait, "the filter was not rebuilt");
            }
        }
        lock(&self.core.rebuilds.history).rebuild_error = result.clone().err();
        // A full disk is no reason to scan again, so a failed save is only reported.
        let result = match result {
            Ok(()) => self.builder.save().await.map_err(RebuildError::Snapshot),
            failed => failed,
        };
        waiters.send_replace(Some(result));
        if let Some(peers) = &self.core.peers {
            peers.end_turn().await;
        }
    }
}

pub(super) async fn poll_highest_id(core: Arc<Core>) {
    let Some(sequence) = core.filter.as_ref().and_then(FilterState::sequence) else { return };
    let mut polls = interval(POLL_EVERY);
    polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut failing = false;
    loop {
        polls.tick().await;
        let polled = timeout(STALE_AFTER, sequence.poll(core.clock)).await;
        let polled = polled.unwrap_or_else(|elapsed| Err(elapsed.into()));
        match &polled {
            Ok(_) => core.readied.notify_waiters(),
            Err(error) if !failing => {
                tracing::warn!(%error, "cannot read the highest id; retrying")
            }
            Err(_) => {}
        }
        failing = polled.is_err();
    }
}
