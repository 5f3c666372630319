//! The task that decides when a filter is rebuilt or reloaded.

use std::time::{Duration, SystemTime};

use futures::future::OptionFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use super::context::Context;
use super::scanner::Scanner;
use super::snapshots::Snapshots;
use crate::clock::Moment;
use crate::counters::Event;
use crate::error::RebuildError;
use crate::filter::requests::Requests;
use crate::filter::schedule::Schedule;
use crate::sync::lock;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(600);

/// What the background task needs to keep a filter current.
pub(crate) struct Plan {
    pub(in crate::filter) scanner: Option<Scanner>,
    pub(in crate::filter) snapshots: Option<Snapshots>,
    pub(in crate::filter) schedule: Schedule,
    /// It never ends.
    pub(in crate::filter) ticks: BoxStream<'static, ()>,
    pub(in crate::filter) requests: Requests,
}

struct Rebuilder<'a> {
    context: &'a Context,
    plan: Plan,
    /// When the schedule, or the back-off, next allows a scan.
    due: Moment,
    /// Set while scans give no usable filter.
    back_off: Option<Duration>,
    /// A tick has come that no scan has served.
    ticked: bool,
}

pub(crate) async fn keep_current(context: Context, plan: Plan) {
    let due = context.now().plus(Duration::MAX);
    let mut task = Rebuilder { context: &context, plan, due, back_off: None, ticked: false };
    task.reload().await;
    // An instance that starts with no protection does not queue behind its peers.
    if task.plan.scanner.is_some() && !task.is_usable() {
        task.rebuild().await;
    }
    loop {
        task.wait().await;
        task.rebuild().await;
    }
}

impl Rebuilder<'_> {
    fn is_usable(&self) -> bool {
        self.context.filter.readiness(self.context.now()).is_ok()
    }

    /// The time until the next scan, if there can be one.
    fn next_scan(&self) -> Option<Duration> {
        self.plan.scanner.as_ref()?;
        let now = self.context.now();
        Some(match self.context.filter.expires() {
            _ if self.back_off.is_some() => self.due.since(now),
            Some(expires) if !self.ticked => expires.min(self.due).since(now),
            _ => Duration::ZERO,
        })
    }

    /// Returns when it is time to scan, and picks up snapshots meanwhile.
    async fn wait(&mut self) {
        loop {
            let (next_scan, context) = (self.next_scan(), self.context);
            let turn = next_scan.map(|wait| async move {
                sleep(wait).await;
                OptionFuture::from(context.peers.as_ref().map(|peers| peers.wait_for_turn())).await;
            });
            let changed = self.plan.snapshots.as_mut().map(|snapshots| snapshots.changed(context));
            // Once a scan is due, a stand-down or tick would only restart the wait for a turn.
            let is_due = next_scan == Some(Duration::ZERO);
            tokio::select! {
                Some(()) = OptionFuture::from(turn) => {
                    // The peer whose turn just ended may have saved what this scan would find.
                    self.reload().await;
                    if self.next_scan() == Some(Duration::ZERO) {
                        return;
                    }
                    context.end_turn().await;
                }
                _ = self.plan.requests.requested.changed(), if next_scan.is_some() => return,
                () = context.filter.stood_down.notified(), if !is_due => {}
                _ = self.plan.ticks.next(), if !is_due && !self.ticked => self.ticked = true,
                Some(()) = OptionFuture::from(changed) => self.reload().await,
            }
        }
    }

    async fn reload(&mut self) {
        let Some(snapshots) = &mut self.plan.snapshots else { return };
        if let Some(built) = snapshots.reload(self.context).await.filter(|_| self.is_usable()) {
            self.schedule_after(built);
        }
    }

    async fn rebuild(&mut self) {
        let (context, last_request) =
            (self.context, *self.plan.requests.requested.borrow_and_update());
        self.ticked |= self.plan.ticks.next().now_or_never().is_some();
        let turn = OptionFuture::from(context.peers.as_ref().map(|peers| peers.keep_turn()));
        let result = tokio::select! {
            result = self.scan_and_save() => result,
            Some(never) = turn => match never {},
        };
        self.plan.requests.served.send_modify(|served| *served = (last_request, result));
        context.end_turn().await;
    }

    async fn scan_and_save(&mut self) -> Result<(), RebuildError> {
        let scanner = self.plan.scanner.as_mut().ok_or(RebuildError::NoSource)?;
        let (scanned, filter) = (scanner.rebuild(self.context).await, &self.context.filter);
        lock(&filter.history).rebuild_error = scanned.as_ref().err().map(ToString::to_string);
        if let Err(error) = scanned {
            filter.env.counters.event(Event::RebuildFailed);
            // Storage was not asked, so there is nothing to spare by waiting longer.
            self.back_off.take_if(|_| matches!(error, RebuildError::FeedUnreachable));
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
        let Some(snapshots) = &self.plan.snapshots else { return Ok(()) };
        snapshots.save(self.context).await.map_err(RebuildError::Snapshot)
    }

    fn schedule_after(&mut self, built: SystemTime) {
        self.due = self.context.now().plus(self.plan.schedule.due_in(built, SystemTime::now()));
        self.back_off = None;
    }

    /// Puts the next scan off, for longer each time, and returns by how much.
    fn back_off(&mut self) -> Duration {
        let back_off = self.back_off.map_or(FIRST_RETRY, |last| (last * 2).min(LAST_RETRY));
        let wait = back_off.mul_f64(1.0 - fastrand::f64() / 4.0);
        (self.due, self.back_off) = (self.context.now().plus(wait), Some(back_off));
        wait
    }
}
