//! Changes on their way to the feed. They are numbered, and appended in batches.
//!
//! Every change only makes an instance forget that something is missing, so their order does not
//! matter.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;

use tokio::sync::{Notify, watch};

use super::Change;
use super::link::Link;
use crate::sync::lock;

const MAX_QUEUED_BYTES: usize = 64 << 20;
const MAX_BATCH: usize = 128;
/// Reads share the link, and must not wait long behind an append.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// Which of the two queues a change joins. A batch is filled from the first before the second.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Writes,
    /// Imports, and what is announced during an outage. No write waits behind these.
    Backlog,
}

#[derive(Default)]
struct Queue {
    changes: VecDeque<Change>,
    bytes: usize,
    /// The number of the last change.
    pushed: u64,
    /// Changes were dropped, so one `Resync` will stand for all up to the time that it is sent.
    overflowed: bool,
}

/// An estimate of the memory that a queued change takes.
fn heap_bytes(change: &Change) -> usize {
    256 + change.keys.iter().map(|key| key.len() + 40).sum::<usize>()
}

#[derive(Default)]
pub(crate) struct Outbox {
    queues: Mutex<[Queue; 2]>,
    queued: Notify,
    /// For each lane, the number of the last change that the feed has taken.
    appended: watch::Sender<[u64; 2]>,
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        lock(&self.queues).iter().map(|queue| queue.changes.len()).sum()
    }

    pub(crate) async fn drained(&self) {
        let [writes, backlog] = lock(&self.queues).each_ref().map(|queue| queue.pushed);
        self.appended(Lane::Writes, writes).await;
        self.appended(Lane::Backlog, backlog).await;
    }

    /// Returns the number of the last of the changes.
    pub(crate) fn push(&self, lane: Lane, changes: impl IntoIterator<Item = Change>) -> u64 {
        let queue = &mut lock(&self.queues)[lane as usize];
        for change in changes {
            queue.pushed += 1;
            queue.bytes += heap_bytes(&change);
            queue.changes.push_back(change);
        }
        if queue.bytes > MAX_QUEUED_BYTES || queue.overflowed {
            *queue = Queue { pushed: queue.pushed, overflowed: true, ..Queue::default() };
        }
        self.queued.notify_one();
        queue.pushed
    }

    pub(super) async fn appended(&self, lane: Lane, number: u64) {
        let _ = self.appended.subscribe().wait_for(|last| last[lane as usize] >= number).await;
    }

    /// Also gives, for each lane, the number of the last change taken.
    fn next_batch(&self) -> (Vec<Change>, [u64; 2]) {
        let mut batch: Vec<Change> = Vec::new();
        let mut bytes: usize = 0;
        let mut last_taken: [u64; 2] = [0; 2];
        for (lane, queue) in lock(&self.queues).iter_mut().enumerate() {
            if mem::take(&mut queue.overflowed) {
                tracing::warn!("announcements overflowed their queue; every instance will rebuild");
                batch.push(Change::gap());
            }
            while batch.len() < MAX_BATCH
                && bytes < MAX_BATCH_BYTES
                && let Some(change) = queue.changes.pop_front()
            {
                bytes += heap_bytes(&change);
                queue.bytes -= heap_bytes(&change);
                batch.push(change);
            }
            last_taken[lane] = queue.pushed - queue.changes.len() as u64;
        }
        (batch, last_taken)
    }

    pub(super) async fn run(&self, link: &Link) {
        loop {
            let (batch, last_taken) = self.next_batch();
            if batch.is_empty() {
                self.queued.notified().await;
            } else {
                link.until_success(|| link.log.append(&link.member, &batch)).await;
                self.appended.send_replace(last_taken);
            }
        }
    }
}
