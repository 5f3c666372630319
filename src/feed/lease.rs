//! This instance's proof that it has missed no change.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::clock::Moment;

#[derive(Debug)]
pub(crate) struct Lease {
    length: Duration,
    /// Once held, it is never lost: the user prefers protection to freshness.
    permanent: bool,
    /// When the last read that reached the end of the log was sent; 0 before the first.
    caught_up_at: AtomicU64,
    held_until: AtomicU64,
    settled_at: AtomicU64,
}

impl Lease {
    pub(crate) fn new(length: Duration, permanent: bool) -> Self {
        let [caught_up_at, held_until, settled_at] = [0; 3].map(AtomicU64::new);
        Self { length, permanent, caught_up_at, held_until, settled_at }
    }

    #[inline]
    pub(crate) fn is_held(&self, now: Moment) -> bool {
        now.0 < self.held_until.load(SeqCst)
    }

    pub(crate) fn lag(&self, now: Moment) -> Option<Duration> {
        Some(self.caught_up_at.load(SeqCst)).filter(|&at| at > 0).map(|at| now.since(Moment(at)))
    }

    /// Call once the changes read by a request sent at `asked` have been applied. The feed counts
    /// from later, so the lease ends here first.
    pub(crate) fn renew(&self, asked: Moment, now: Moment) {
        // After an outage, peers get a lease's time to deliver what they had to queue.
        if self.lag(now).is_some_and(|lag| lag > self.length) {
            self.settled_at.store(now.plus(self.length).0, SeqCst);
        }
        self.caught_up_at.store(asked.0, SeqCst);
        if self.permanent {
            self.held_until.store(u64::MAX, SeqCst);
        } else if now.0 >= self.settled_at.load(SeqCst) {
            // Two clocks never run at quite the same rate.
            self.held_until.store(asked.plus(self.length - self.length / 50).0, SeqCst);
        }
    }
}
