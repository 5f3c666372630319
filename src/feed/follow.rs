//! Reads the log for the requests that wait to be told "not found".

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout};

use super::connection::{Feed, Settings};
use super::link::Link;
use super::{Action, Change, ChangeFeed, Member};
use crate::clock::LazyTimeout;
use crate::counters::{Counters, Event};
use crate::sync::lock;
use crate::wait::{Refused, Taker, WaitQueue, Waiter};

/// After an outage each instance appends a gap, and one warning stands for them all.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// One request's wait for a read that begins after it.
pub(crate) struct NextRead {
    /// `None` if no read can be expected in time.
    waiter: Option<Waiter<(), ()>>,
    timeout: LazyTimeout,
    /// Too many requests wait already, which is no outage.
    is_queue_full: bool,
}

impl NextRead {
    pub(crate) fn join(feed: &Feed) -> Self {
        let mut read: Self =
            Self { waiter: None, timeout: LazyTimeout::default(), is_queue_full: false };
        if feed.reads_in_time() {
            match feed.waiting.join(()) {
                Ok(waiter) => read.waiter = Some(waiter),
                Err(Refused::Full) => read.is_queue_full = true,
                Err(Refused::Closed) => {}
            }
        }
        read
    }

    /// Whether the instance may say "not found": it has applied all that was announced before the
    /// request joined, or the user has set `keep_rejecting_during_outages`.
    pub(crate) fn poll_may_answer(&mut self, feed: &Feed, cx: &mut Context<'_>) -> Poll<bool> {
        if let Some(waiter) = &mut self.waiter {
            match waiter.poll_unpin(cx) {
                Poll::Ready(Some(())) => return Poll::Ready(true),
                Poll::Ready(None) => {}
                Poll::Pending => ready!(self.timeout.poll_elapsed(feed.read_timeout(), cx)),
            }
        }
        Poll::Ready(feed.rejects_unconfirmed() && !self.is_queue_full)
    }
}

/// The task that reads.
pub(crate) struct Follower {
    pub(crate) feed: Arc<Feed>,
    queue: Taker<(), ()>,
}

impl Follower {
    pub(crate) fn new(
        log: Box<dyn ChangeFeed>,
        member: Member,
        settings: Settings,
        counters: Arc<Counters>,
    ) -> Self {
        let (waiting, queue) = WaitQueue::new();
        let feed = Feed {
            link: Link::new(log, member),
            settings,
            waiting,
            counters,
            outbox: Default::default(),
            readied: Default::default(),
            reads_in_time: Default::default(),
            caught_up_at: Default::default(),
            position: Default::default(),
        };
        Self { feed: Arc::new(feed), queue }
    }

    pub(crate) async fn run(self, apply: impl Fn(&Change)) {
        let Self { feed, queue } = self;
        let mut next_warning = Instant::now();
        loop {
            // Taken before the read begins: a read that is in flight may be older than a request.
            let waiting = queue.take(usize::MAX);
            let mut reading = pin!(catch_up(&feed, &apply, &mut next_warning));
            if timeout(feed.read_timeout(), &mut reading).await.is_err() {
                feed.reads_in_time.store(false, SeqCst);
                // Dropping their replies ends the requests' wait.
                drop(waiting);
                drop(queue.take(usize::MAX));
                reading.await;
                continue;
            }
            if !feed.reads_in_time.swap(true, SeqCst) {
                feed.readied.notify_waiters();
            }
            for ((), reply) in waiting {
                let _ = reply.send(());
            }
            // An idle instance reads too, so that the log is not trimmed past it.
            let _ = timeout(feed.settings.timeout / 5, queue.wait_for(1)).await;
        }
    }
}

/// Reads and applies pages until one reaches the end of the log.
async fn catch_up(feed: &Feed, apply: impl Fn(&Change), next_warning: &mut Instant) {
    let Link { log, member, .. } = &feed.link;
    loop {
        tokio::task::coop::consume_budget().await;
        let position: Option<String> = feed.position.borrow().clone();
        let began: Instant = Instant::now();
        let page = feed.link.until_success(|| log.read(member, position.as_deref())).await;
        if position.is_none() {
            // Nothing is stored yet, but any key may have just changed, so the hold-off starts.
            apply(&Change::new(Action::Clear, Vec::new(), Duration::ZERO));
        }
        for mut change in page.changes {
            if feed.is_gap(&change) {
                if Instant::now() >= *next_warning {
                    *next_warning = Instant::now() + WARN_EVERY;
                    tracing::warn!("changes may have been missed, so the filter will be rebuilt");
                }
                feed.counters.event(Event::Resynced);
                change.action = Action::Resync;
            }
            apply(&change);
        }
        feed.position.send_replace(Some(page.position));
        if page.caught_up {
            *lock(&feed.caught_up_at) = Some(began);
            return;
        }
    }
}
