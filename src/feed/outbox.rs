//! Changes on their way to the feed, and the wait until every peer has them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Change, ChangeFeed, Member, Receipt};
use crate::error::AnnounceError;
use crate::sync::lock;

const MAX_QUEUED_BYTES: usize = 64 << 20;
const MAX_BATCH: usize = 128;
/// An append that cannot be sent within a lease would be retried for ever.
const MAX_BATCH_BYTES: usize = 256 << 10;
/// Peers usually answer within a few round trips, which is less than the timer can measure.
const EAGER_POLLS: u32 = 8;

type Delivery = Shared<BoxFuture<'static, ()>>;

#[derive(Default)]
struct Queue {
    changes: VecDeque<(Change, Option<oneshot::Sender<Delivery>>)>,
    bytes: usize,
    /// Changes were dropped, so everyone must resynchronise. These callers wait for that.
    overflow: Option<Vec<oneshot::Sender<Delivery>>>,
}

fn weight(change: &Change) -> usize {
    256 + change.keys.iter().map(|key| key.len() + 40).sum::<usize>()
}

pub(crate) struct Outbox {
    pub(crate) feed: Box<dyn ChangeFeed>,
    pub(crate) member: Member,
    queue: Mutex<Queue>,
    queued: Notify,
    /// Whether all that was queued has been appended. It changes under the queue's lock.
    pub(crate) drained: watch::Sender<bool>,
    appends: AtomicU64,
    /// Held by the one delivery that polls for a slow peer. The others queue behind it.
    slow_lane: tokio::sync::Mutex<()>,
}

impl Outbox {
    pub(crate) fn new(feed: Box<dyn ChangeFeed>, member: Member) -> Self {
        Self {
            feed,
            member,
            queue: Mutex::default(),
            queued: Notify::new(),
            drained: watch::Sender::new(true),
            appends: AtomicU64::new(0),
            slow_lane: tokio::sync::Mutex::new(()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.queue).changes.len()
    }

    /// Queues the changes now. The future only reports, and may be dropped.
    pub(crate) fn send(
        self: &Arc<Self>,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), AnnounceError>> + use<> {
        let (waiter, mut appended) = oneshot::channel();
        self.enqueue(changes, waiter);
        let outbox = self.clone();
        async move {
            // A long queue that moves is no failure.
            loop {
                let appends = outbox.appends.load(Relaxed);
                match timeout(outbox.member.lease, &mut appended).await {
                    Ok(Ok(delivery)) => {
                        delivery.await;
                        return Ok(());
                    }
                    Err(_) if outbox.appends.load(Relaxed) != appends => {}
                    _ => return Err(AnnounceError::FeedUnreachable),
                }
            }
        }
    }

    fn enqueue(&self, changes: Vec<Change>, waiter: oneshot::Sender<Delivery>) {
        let queue = &mut *lock(&self.queue);
        queue.bytes += changes.iter().map(weight).sum::<usize>();
        if queue.bytes > MAX_QUEUED_BYTES || queue.overflow.is_some() {
            let waiters = queue.overflow.get_or_insert_default();
            if waiters.len() == waiters.capacity() {
                waiters.retain(|waiter| !waiter.is_closed());
            }
            waiters
                .extend(queue.changes.drain(..).filter_map(|(_, waiter)| waiter).chain([waiter]));
            queue.bytes = 0;
        } else {
            queue.changes.extend(changes.into_iter().map(|change| (change, None)));
            if let Some((_, last)) = queue.changes.back_mut() {
                *last = Some(waiter);
            }
        }
        self.drained.send_replace(false);
        self.queued.notify_one();
    }

    fn next_batch(&self) -> (Vec<Change>, Vec<oneshot::Sender<Delivery>>) {
        let queue = &mut *lock(&self.queue);
        if let Some(waiters) = queue.overflow.take() {
            tracing::warn!(
                "announcements overflowed their queue; every instance will resynchronise"
            );
            return (vec![Change::gap()], waiters);
        }
        let (mut changes, mut waiters, mut bytes) = (Vec::new(), Vec::new(), 0);
        while changes.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Some((change, waiter)) = queue.changes.pop_front()
        {
            bytes += weight(&change);
            changes.push(change);
            waiters.extend(waiter);
        }
        queue.bytes -= bytes;
        self.drained.send_replace(changes.is_empty());
        (changes, waiters)
    }

    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            let (changes, waiters) = self.next_batch();
            if changes.is_empty() {
                self.queued.notified().await;
                continue;
            }
            let receipt = self.append(&changes).await;
            self.appends.fetch_add(1, Relaxed);
            let delivery = self.clone().deliver(receipt, Instant::now()).boxed().shared();
            for waiter in waiters {
                let _ = waiter.send(delivery.clone());
            }
        }
    }

    async fn append(&self, changes: &[Change]) -> Receipt {
        let lease = self.member.lease;
        let mut warned = false;
        loop {
            let appended = timeout(lease * 3, self.feed.append(&self.member, changes)).await;
            match appended.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(receipt) => return receipt,
                Err(error) if !warned => {
                    tracing::warn!(%error, "cannot append to the change feed; retrying")
                }
                Err(_) => {}
            }
            warned = true;
            sleep(lease / 10).await;
        }
    }

    async fn until_applied(&self, position: &str) {
        let is_applied =
            || self.feed.is_applied(&self.member, position).map(|said| said.unwrap_or(false));
        for _ in 0..EAGER_POLLS {
            if self.slow_lane.try_lock().is_err() {
                break;
            }
            if is_applied().await {
                return;
            }
        }
        let _lane = self.slow_lane.lock().await;
        let mut round = 0;
        while !is_applied().await {
            sleep(Duration::from_millis(1 << (round / 4).min(5))).await;
            round += 1;
        }
    }

    /// Cannot fail: any lease taken after the append implies the change, and the others run out.
    async fn deliver(self: Arc<Self>, receipt: Receipt, appended: Instant) {
        if !receipt.known_leases.is_zero() {
            let _ =
                timeout_at(appended + receipt.known_leases, self.until_applied(&receipt.position))
                    .await;
        }
        if !receipt.unknown_leases.is_zero() {
            sleep_until(appended + receipt.unknown_leases).await;
        }
    }
}
