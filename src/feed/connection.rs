//! One keyspace's use of a change feed: its state, what it sends, and its turns to scan.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::link::Link;
use super::outbox::{Lane, Outbox};
use super::{Action, Change};
use crate::counters::{Counters, Event};
use crate::error::{AnnounceError, BoxError};
use crate::wait::WaitQueue;

/// How long a turn to scan outlives an instance that stops renewing it.
const TURN: Duration = Duration::from_secs(5);
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) keep_rejecting: bool,
    pub(crate) max_stagger: Duration,
    pub(crate) is_key: fn(&[u8]) -> bool,
}

pub(crate) struct Feed {
    pub(super) settings: Settings,
    pub(crate) outbox: Outbox,
    /// Notified when reads begin to succeed in time.
    pub(crate) readied: Notify,
    pub(super) link: Link,
    /// Requests that wait for the next read.
    pub(super) waiting: Arc<WaitQueue<(), ()>>,
    pub(super) reads_in_time: AtomicBool,
    /// When the last read that reached the end of the log began.
    pub(super) caught_up_at: Mutex<Option<Instant>>,
    /// What this instance has applied; `None` until the feed is first reached.
    pub(super) position: watch::Sender<Option<String>>,
    pub(super) counters: Arc<Counters>,
}

/// Marks the feed as unreachable for good when the task that sends stops, so that no writer waits.
struct Sending(Arc<Feed>);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.link.overdue.send_modify(|calls| *calls += 1);
    }
}

impl Feed {
    /// Whether a request that waits for a read can expect to get one.
    #[inline]
    pub(crate) fn reads_in_time(&self) -> bool {
        self.reads_in_time.load(SeqCst)
    }

    /// Shorter than a write's wait, since a lookup that gives up loses nothing.
    pub(super) fn read_timeout(&self) -> Duration {
        self.settings.timeout / 2
    }

    /// Whether to answer "not found" although no read has confirmed it.
    pub(crate) fn rejects_unconfirmed(&self) -> bool {
        self.settings.keep_rejecting && self.position.borrow().is_some()
    }

    pub(crate) fn send_queued(self: Arc<Self>) -> impl Future<Output = ()> {
        let sending = Sending(self);
        async move {
            let feed: &Self = &sending.0;
            feed.outbox.run(&feed.link).await;
        }
    }

    /// Queues the changes at once. The future ends when the feed has them, or is unreachable.
    pub(crate) fn send(
        self: Arc<Self>,
        lane: Lane,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), AnnounceError>> {
        let mut overdue = self.link.overdue.subscribe();
        let lane = if *overdue.borrow() > 0 { Lane::Backlog } else { lane };
        let number = self.outbox.push(lane, changes);
        async move {
            tokio::select! {
                biased;
                () = self.outbox.appended(lane, number) => Ok(()),
                _ = overdue.wait_for(|&calls| calls > 0) => {
                    self.counters.event(Event::AnnounceFailed);
                    Err(AnnounceError::FeedUnreachable)
                }
            }
        }
    }

    /// A key that is not in its one encoding, such as `007`, counts as a gap: the sender may have
    /// meant a key that no instance will now hear of.
    pub(super) fn is_gap(&self, change: &Change) -> bool {
        change.action == Action::Resync
            || !change.keys.iter().all(|key| (self.settings.is_key)(key))
    }

    /// Where this instance stands, or `None` if it has not reached the feed in time.
    pub(crate) async fn joined(&self) -> Option<String> {
        let mut position = self.position.subscribe();
        let joined = timeout(JOIN_TIMEOUT, position.wait_for(Option::is_some)).await;
        joined.ok()?.ok()?.clone()
    }

    /// Visits the changes of the `span` before `position`.
    pub(crate) async fn look_back(
        &self,
        position: &str,
        span: Duration,
        visit: impl Fn(&Change) + Sync,
    ) -> Result<(), BoxError> {
        let Link { log, member, .. } = &self.link;
        log.look_back(member, position, span, &mut |change| visit(&change)).await
    }

    /// Visits the changes since `position`, and says whether those are all of them.
    pub(crate) async fn replay(
        &self,
        position: &str,
        visit: impl Fn(&Change),
    ) -> Result<bool, BoxError> {
        let mut position: String = position.to_owned();
        let mut is_complete: bool = true;
        loop {
            let page = self.link.log.read(&self.link.member, Some(&position)).await?;
            for change in &page.changes {
                visit(change);
                is_complete &= !self.is_gap(change);
            }
            if page.caught_up {
                return Ok(is_complete);
            }
            position = page.position;
        }
    }

    async fn take_turn(&self, hold: Duration) -> bool {
        let turn = self.link.log.scan_turn(&self.link.member, hold);
        matches!(timeout(TURN, turn).await, Ok(Ok(true)))
    }

    /// Waits until no other instance scans. The limit has jitter, so that those who stop waiting do
    /// not all scan at once.
    pub(crate) async fn wait_for_turn(&self) {
        if self.position.borrow().is_none() {
            return;
        }
        let began: Instant = Instant::now();
        let limit: Duration = (self.settings.max_stagger / 2).mul_f64(1.0 + fastrand::f64() * 0.99);
        while began.elapsed() < limit && !self.take_turn(TURN).await {
            sleep(Duration::from_millis(fastrand::u64(100..300))).await;
        }
    }

    /// Holds the turn, if it is free, until this future is dropped.
    pub(crate) async fn keep_turn(&self) -> std::convert::Infallible {
        loop {
            self.take_turn(TURN).await;
            sleep(TURN / 4).await;
        }
    }

    pub(crate) async fn end_turn(&self) {
        self.take_turn(Duration::ZERO).await;
    }
}
