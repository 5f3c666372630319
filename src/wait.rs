//! Requests that wait for one shared call: the confirm query, or a read of the change feed.
//!
//! A task takes requests from the queue and only then starts its call. So each request is answered
//! by a call that began after the request did, and never by one that was already in flight.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;
use tokio::sync::Notify;

use crate::sync::lock;

/// The memory that the waiting requests may take in the queue.
const MAX_BYTES: usize = 16 << 20;
/// What each takes besides its key.
const REQUEST_BYTES: usize = 128;

/// Answers one request. Dropping it leaves the request unsure.
pub(crate) type Reply<A> = oneshot::Sender<A>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Refused {
    Closed,
    Full,
}

/// The memory that a request's item takes on the heap, which counts against the queue's bound.
pub(crate) trait HeapBytes {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl HeapBytes for () {}

struct Queued<T, A> {
    requests: BTreeMap<u64, (T, Reply<A>)>,
    next_id: u64,
    /// The length at which the task is woken.
    wanted: usize,
    is_open: bool,
}

/// Each request brings a `T`, and is answered with an `A`.
pub(crate) struct WaitQueue<T, A> {
    queued: Mutex<Queued<T, A>>,
    /// Requests that are queued, or whose call is in flight.
    waiting: AtomicUsize,
    bytes: AtomicUsize,
    long_enough: Notify,
    /// Read while several requests join together, and written while the task takes requests.
    together: RwLock<()>,
}

impl<T, A> WaitQueue<T, A> {
    /// A queue, and the end of it that goes to the task.
    pub(crate) fn new() -> (Arc<Self>, Taker<T, A>) {
        let queued = Queued { requests: BTreeMap::new(), next_id: 0, wanted: 1, is_open: true };
        let queue = Arc::new(Self {
            queued: Mutex::new(queued),
            waiting: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            long_enough: Notify::new(),
            together: RwLock::new(()),
        });
        (queue.clone(), Taker(queue))
    }

    pub(crate) fn join(self: &Arc<Self>, item: T) -> Result<Waiter<T, A>, Refused>
    where
        T: HeapBytes,
    {
        let (reply, answer) = oneshot::channel();
        let bytes: usize = REQUEST_BYTES + item.heap_bytes();
        let mut queued = lock(&self.queued);
        if !queued.is_open {
            return Err(Refused::Closed);
        }
        if self.bytes.load(Relaxed) + bytes > MAX_BYTES {
            return Err(Refused::Full);
        }
        self.waiting.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        let id = queued.next_id;
        queued.next_id += 1;
        queued.requests.insert(id, (item, reply));
        if queued.requests.len() == queued.wanted {
            self.long_enough.notify_one();
        }
        Ok(Waiter { queue: self.clone(), queued_as: Some(id), bytes, answer })
    }

    /// Keeps the task from starting a call with only some of the requests that `join` adds.
    pub(crate) fn together(&self, join: impl FnOnce()) {
        let _joining = self.together.read().unwrap_or_else(PoisonError::into_inner);
        join();
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.load(Relaxed)
    }
}

/// The task's end of a [`WaitQueue`]. Dropping it closes the queue.
pub(crate) struct Taker<T, A>(Arc<WaitQueue<T, A>>);

impl<T, A> Taker<T, A> {
    /// Returns once this many requests are queued. It may be cancelled.
    pub(crate) async fn wait_for(&self, requests: usize) {
        loop {
            {
                let mut queued = lock(&self.0.queued);
                queued.wanted = requests;
                if queued.requests.len() >= requests {
                    return;
                }
            }
            self.0.long_enough.notified().await;
        }
    }

    pub(crate) fn has_requests(&self) -> bool {
        !lock(&self.0.queued).requests.is_empty()
    }

    /// Takes up to `most` requests, oldest first.
    pub(crate) fn take(&self, most: usize) -> Vec<(T, Reply<A>)> {
        let _taking = self.0.together.write().unwrap_or_else(PoisonError::into_inner);
        let requests = &mut lock(&self.0.queued).requests;
        let mut taken: Vec<(T, Reply<A>)> = Vec::with_capacity(most.min(requests.len()));
        while taken.len() < most
            && let Some((_, request)) = requests.pop_first()
        {
            taken.push(request);
        }
        taken
    }
}

impl<T, A> Drop for Taker<T, A> {
    fn drop(&mut self) {
        lock(&self.0.queued).is_open = false;
        self.take(usize::MAX);
    }
}

/// Gives `None` if the call failed. Dropping it gives up the request's place.
pub(crate) struct Waiter<T, A> {
    queue: Arc<WaitQueue<T, A>>,
    /// Its id in the queue, until it has been answered.
    queued_as: Option<u64>,
    bytes: usize,
    answer: oneshot::Receiver<A>,
}

impl<T, A> Future for Waiter<T, A> {
    type Output = Option<A>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<A>> {
        self.answer.poll_unpin(cx).map(|answer| {
            self.queued_as = None;
            answer.ok()
        })
    }
}

impl<T, A> Drop for Waiter<T, A> {
    fn drop(&mut self) {
        if let Some(id) = self.queued_as {
            let _dropped_outside_the_lock = lock(&self.queue.queued).requests.remove(&id);
        }
        self.queue.waiting.fetch_sub(1, Relaxed);
        self.queue.bytes.fetch_sub(self.bytes, Relaxed);
    }
}
