//! The task that decides when a filter is rebuilt or reloaded.

use std::future::pending;
use std::time::{Duration, SystemTime};

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use super::context::Context;
use super::retries::Retries;
use super::scanner::Scanner;
use super::snapshots::Snapshots;
use crate::clock::Moment;
use crate::counters::Event;
use crate::error::RebuildError;
use crate::filter::requests::Requests;
use crate::filter::schedule::Schedule;
use crate::sync::lock;

/// What the background task needs to keep a filter current.
pub(crate) struct Plan {
    pub(in crate::filter) scanner: Option<Scanner>,
    pub(in crate::filter) snapshots: Option<Snapshots>,
    pub(in crate::filter) schedule: Schedule,
    /// The items of `Filter::rebuild_on`. The stream never ends.
    pub(in crate::filter) ticks: BoxStream<'static, ()>,
    pub(in crate::filter) requests: Requests,
}

struct Rebuilder<'a> {
    context: &'a Context,
    plan: Plan,
    /// When the schedule asks for the next scan, or the backoff allows it.
    due: Moment,
    /// Set while scans give no usable filter.
    retries: Option<Retries>,
    /// A tick has come, and no scan has succeeded since.
    has_ticked: bool,
}

pub(crate) async fn keep_current(context: Context, plan: Plan) {
    let never: Moment = context.now().plus(Duration::MAX);
    let mut task: Rebuilder<'_> =
        Rebuilder { context: &context, plan, due: never, retries: None, has_ticked: false };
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
        let now: Moment = self.context.now();
        if self.retries.is_some() {
            return Some(self.due.since(now));
        }
        match self.context.filter.expires() {
            Some(expires) if !self.has_ticked => Some(expires.min(self.due).since(now)),
            _ => Some(Duration::ZERO),
        }
    }

    /// Returns when it is time to scan, and loads snapshots meanwhile.
    async fn wait(&mut self) {
        let context: &Context = self.context;
        loop {
            let next_scan: Option<Duration> = self.next_scan();
            // Once a scan is due, a stand-down or tick would only restart the wait for a turn.
            let is_due: bool = next_scan == Some(Duration::ZERO);
            tokio::select! {
                () = wait_for_turn(context, next_scan) => {
                    // The peer whose turn just ended may have saved what this scan would find.
                    self.reload().await;
                    if self.next_scan() == Some(Duration::ZERO) {
                        return;
                    }
                    context.end_turn().await;
                }
                _ = self.plan.requests.requested.changed(), if next_scan.is_some() => return,
                () = context.filter.stood_down.notified(), if !is_due => {}
                _ = self.plan.ticks.next(), if !is_due && !self.has_ticked => self.has_ticked = true,
                () = wait_for_snapshot(context, self.plan.snapshots.as_mut()) => self.reload().await,
            }
        }
    }

    async fn reload(&mut self) {
        let Some(snapshots) = &mut self.plan.snapshots else { return };
        if let Some(built) = snapshots.reload(self.context).await
            && self.is_usable()
        {
            self.schedule_after(built);
        }
    }

    async fn rebuild(&mut self) {
        let context: &Context = self.context;
        // This scan serves every request and tick so far.
        let last_request: u64 = *self.plan.requests.requested.borrow_and_update();
        self.has_ticked |= self.plan.ticks.next().now_or_never().is_some();
        let result: Result<(), RebuildError> = tokio::select! {
            result = self.scan_and_save() => result,
            never = context.keep_turn() => match never {},
        };
        self.plan.requests.serve(last_request, result);
        context.end_turn().await;
    }

    async fn scan_and_save(&mut self) -> Result<(), RebuildError> {
        let scanner: &mut Scanner = self.plan.scanner.as_mut().ok_or(RebuildError::NoSource)?;
        let began: Moment = self.context.now();
        let scanned: Result<(), RebuildError> = scanner.rebuild(self.context).await;
        let got_keys: bool = scanner.last_scan_got_keys();
        lock(&self.context.filter.history).rebuild_error =
            scanned.as_ref().err().map(ToString::to_string);
        if let Err(error) = scanned {
            self.retry_failed_scan(&error, began, got_keys);
            return Err(error);
        }
        self.has_ticked = false;
        if self.is_usable() {
            self.schedule_after(SystemTime::now());
        } else {
            self.retry_unusable_scan();
        }
        // A full disk is no reason to scan again, so a failed save is only reported.
        let Some(snapshots) = &self.plan.snapshots else { return Ok(()) };
        snapshots.save(self.context).await.map_err(RebuildError::Snapshot)
    }

    fn schedule_after(&mut self, built: SystemTime) {
        self.due = self.context.now().plus(self.plan.schedule.due_in(built, SystemTime::now()));
        self.retries = None;
    }

    fn retry_failed_scan(&mut self, error: &RebuildError, began: Moment, got_keys: bool) {
        self.context.filter.env.counters.event(Event::RebuildFailed);
        let now: Moment = self.context.now();
        let is_feed_down: bool = matches!(error, RebuildError::FeedUnreachable);
        let waits_for_source: bool = !got_keys && !self.is_usable();
        let retries: &mut Retries = self.retries.get_or_insert_default();
        let retry_in: Duration = if is_feed_down {
            retries.shortest_wait()
        } else if waits_for_source {
            retries.wait_for_source(now.since(began))
        } else {
            retries.wait()
        };
        self.due = now.plus(retry_in);

        let is_retried_often: bool = is_feed_down || waits_for_source;
        if !is_retried_often || retries.should_warn(&error.to_string(), now) {
            tracing::warn!(%error, ?retry_in, "the filter was not rebuilt");
        }
    }

    fn retry_unusable_scan(&mut self) {
        let retry_in: Duration = self.retries.get_or_insert_default().wait();
        self.due = self.context.now().plus(retry_in);
        tracing::warn!(
            ?retry_in,
            "the new filter cannot be used: the scan took longer than `max_age`, or changes \
             were lost while it ran"
        );
    }
}

/// Returns when the next scan is due and no other instance is scanning.
async fn wait_for_turn(context: &Context, next_scan: Option<Duration>) {
    let Some(wait) = next_scan else { return pending().await };
    sleep(wait).await;
    if let Some(peers) = &context.peers {
        peers.wait_for_turn().await;
    }
}

async fn wait_for_snapshot(context: &Context, snapshots: Option<&mut Snapshots>) {
    match snapshots {
        Some(snapshots) => snapshots.changed(context).await,
        None => pending().await,
    }
}
