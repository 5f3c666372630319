//! The task that decides when a filter is rebuilt or reloaded.

mod inbox;

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

pub(crate) use self::inbox::Rebuilds;
use super::core::Core;
use super::rebuild::{Scanner, Snapshots};
use crate::clock::Moment;
use crate::error::RebuildError;
use crate::filter::increasing::{POLL_EVERY, STALE_AFTER};
use crate::filter::schedule::Schedule;
use crate::filter::{FilterState, Plan};
use crate::stats::Event;
use crate::sync::lock;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(600);
/// How many ticks that are ready together count as one.
const TICK_BURST: usize = 1024;

/// Closes the inbox when the task ends, even if it never ran.
struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.rebuilds.close();
    }
}

pub(super) fn keep_filter(core: Arc<Core>, plan: Plan) -> impl Future<Output = ()> {
    let owner = Owner(core);
    async move {
        if let Some(filter) = &owner.0.filter {
            Upkeep::new(&owner.0, filter, plan).run().await;
        }
    }
}

#[derive(Clone, Copy)]
struct Retry {
    at: Moment,
    back_off: Duration,
}

struct Upkeep<'a> {
    core: &'a Core,
    filter: &'a FilterState,
    scanner: Option<Scanner<'a>>,
    snapshots: Option<Snapshots<'a>>,
    schedule: Schedule,
    scheduled: Option<Moment>,
    ticks: BoxStream<'static, ()>,
    /// A tick has come that no scan has served.
    ticked: bool,
    /// Set while scans give no usable filter.
    retry: Option<Retry>,
}

impl<'a> Upkeep<'a> {
    fn new(core: &'a Core, filter: &'a FilterState, plan: Plan) -> Self {
        let Plan { scan, schedule, ticks, expected_keys, stall_timeout, snapshot } = plan;
        let scanner =
            scan.map(|scan| Scanner::new(core, filter, scan, expected_keys, stall_timeout));
        let snapshots = snapshot
            .map(|file| Snapshots::new(core, filter, file, scanner.is_none(), stall_timeout));
        let ticks = AssertUnwindSafe(ticks.unwrap_or_else(|| stream::empty().boxed()));
        let ticks = ticks.catch_unwind().map(drop).ready_chunks(TICK_BURST).map(drop);
        Self {
            core,
            filter,
            scanner,
            snapshots,
            schedule,
            scheduled: None,
            ticks: ticks.chain(stream::pending()).boxed(),
            ticked: false,
            retry: None,
        }
    }

    async fn run(mut self) {
        self.reload().await;
        // An instance that starts with no protection does not queue behind its peers.
        if !self.is_usable() {
            self.rebuild().await;
        }
        loop {
            self.wait().await;
            self.rebuild().await;
        }
    }

    fn is_usable(&self) -> bool {
        self.filter.expires().is_some_and(|expires| self.core.clock.now() < expires)
    }

    fn next_scan(&self) -> Option<Moment> {
        self.scanner.as_ref()?;
        Some(match (self.retry, self.filter.expires()) {
            (Some(retry), _) => retry.at,
            (None, Some(expires)) if !self.ticked => expires.min(self.scheduled.unwrap_or(expires)),
            (None, _) => self.core.clock.now(),
        })
    }

    fn is_due(&self) -> bool {
        self.next_scan().is_some_and(|due| due <= self.core.clock.now())
    }

    /// Returns when it is time to scan, and picks up snapshots meanwhile.
    async fn wait(&mut self) {
        let core = self.core;
        loop {
            // Once a scan is due, a doubt or tick would only restart the wait for a turn.
            let (next_scan, due) = (self.next_scan(), self.is_due());
            tokio::select! {
                () = or_never(next_scan.map(|at| turn_after(core, at))) => {
                    // The peer whose turn just ended may have saved what this scan would find.
                    self.reload().await;
                    if self.is_due() {
                        return;
                    }
                    end_turn(core).await;
                }
                () = core.rebuilds.requested.notified(), if next_scan.is_some() => return,
                () = core.rebuilds.doubted.notified(), if !due => {}
                _ = self.ticks.next(), if !due && !self.ticked => self.ticked = true,
                () = or_never(self.snapshots.as_mut().map(Snapshots::changed)) => {
                    self.reload().await;
                }
            }
        }
    }

    async fn reload(&mut self) {
        let Some(snapshots) = &mut self.snapshots else { return };
        if let Some(built) = snapshots.reload().await.filter(|_| self.is_usable()) {
            self.schedule_after(built);
        }
    }

    async fn rebuild(&mut self) {
        let core = self.core;
        let Some(waiters) = core.rebuilds.take_requests() else { return };
        self.ticked |= self.ticks.next().now_or_never().is_some();
        let rebuilt = self.scan_and_save();
        let result = match &core.peers {
            Some(peers) => peers.with_turn(rebuilt).await,
            None => rebuilt.await,
        };
        waiters.send_replace(Some(result));
        end_turn(core).await;
    }

    async fn scan_and_save(&mut self) -> Result<(), RebuildError> {
        let scanned = self.scanner.as_mut().ok_or(RebuildError::NoSource)?.rebuild().await;
        lock(&self.core.rebuilds.history).rebuild_error = scanned.clone().err();
        if let Err(error) = scanned {
            self.core.stats.event(Event::RebuildFailed);
            if matches!(error, RebuildError::FeedUnreachable) {
                // Storage was not asked, so there is nothing to spare by waiting longer.
                self.retry = None;
            }
            let retry_in = self.back_off();
            tracing::warn!(%error, ?retry_in, "the filter was not rebuilt");
            return Err(error);
        }
        self.ticked = false;
        if self.is_usable() {
            self.schedule_after(SystemTime::now());
        } else {
            let retry_in = self.back_off();
            tracing::warn!(
                ?retry_in,
                "the new filter cannot be used: the scan took longer than `max_age`, or changes \
                 were lost while it ran"
            );
        }
        // A full disk is no reason to scan again, so a failed save is only reported.
        match &self.snapshots {
            Some(snapshots) => snapshots.save().await.map_err(RebuildError::Snapshot),
            None => Ok(()),
        }
    }

    fn schedule_after(&mut self, built: SystemTime) {
        let due_in = self.schedule.due_in(built, SystemTime::now());
        self.scheduled = due_in.map(|wait| self.core.clock.now().plus(wait));
        self.retry = None;
    }

    /// Puts the next scan off, for longer each time, and returns by how much.
    fn back_off(&mut self) -> Duration {
        let back_off = self.retry.map_or(FIRST_RETRY, |last| (last.back_off * 2).min(LAST_RETRY));
        let wait = back_off.mul_f64(1.0 - fastrand::f64() / 4.0);
        self.retry = Some(Retry { at: self.core.clock.now().plus(wait), back_off });
        wait
    }
}

/// Waits for `time`, and then until no peer is scanning.
async fn turn_after(core: &Core, time: Moment) {
    sleep(time.since(core.clock.now())).await;
    if let Some(peers) = core.peers.as_ref().filter(|peers| peers.position.borrow().is_some()) {
        peers.wait_for_turn().await;
    }
}

async fn end_turn(core: &Core) {
    if let Some(peers) = &core.peers {
        peers.end_turn().await;
    }
}

async fn or_never(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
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
