//! What a keyspace counts. Each thread writes to its own stripe, and readers add the stripes up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::outcome::{NotStored, Outcome, PassReason, WaitKind};
use crate::sync::Striped;

pub(crate) fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The filter lacked a key, whether or not the request was then rejected.
    FilterLacked,
    /// A request could be rejected, whether or not it was then checked or shadowed.
    Rejectable,
    FalsePositive,
    Checked,
    Shadowed,
    /// A stored answer would have been replayed but for shadow mode.
    ReplayShadowed,
    /// The confirm query left out a key that the handler had just found.
    Disagreed,
    WrongRejection,
    Rebuilt,
    RebuildFailed,
    ConfirmQuery,
    ConfirmKey,
    ConfirmFailed,
    LimitShadowed,
    Refused,
    /// A request was dropped while it waited in a guard, so the inner service never saw it.
    GivenUpWaiting,
    /// The handler turned down a request for an unknown key, as with a 400, 401 or 403.
    Declined,
    /// An empty hit of a write.
    WriteMissed,
    Learned,
    Stored,
    FlushedByWrite,
    AnnounceFailed,
    Resynced,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    Outcome(Outcome),
    FilterPassed(PassReason),
    CachePassed(PassReason),
    NotStored(NotStored),
    Waits(WaitKind),
    WaitMicroseconds(WaitKind),
    Event(Event),
}

impl Counter {
    const FILTER_PASSED: usize = Outcome::ALL.len();
    const CACHE_PASSED: usize = Self::FILTER_PASSED + PassReason::ALL.len();
    const NOT_STORED: usize = Self::CACHE_PASSED + PassReason::ALL.len();
    const WAITS: usize = Self::NOT_STORED + NotStored::ALL.len();
    const WAIT_TIMES: usize = Self::WAITS + WaitKind::ALL.len();
    const EVENTS: usize = Self::WAIT_TIMES + WaitKind::ALL.len();
    const COUNT: usize = Self::EVENTS + Event::Resynced as usize + 1;

    #[inline]
    fn index(self) -> usize {
        match self {
            Self::Outcome(outcome) => outcome as usize,
            Self::FilterPassed(reason) => Self::FILTER_PASSED + reason as usize,
            Self::CachePassed(reason) => Self::CACHE_PASSED + reason as usize,
            Self::NotStored(reason) => Self::NOT_STORED + reason as usize,
            Self::Waits(kind) => Self::WAITS + kind as usize,
            Self::WaitMicroseconds(kind) => Self::WAIT_TIMES + kind as usize,
            Self::Event(event) => Self::EVENTS + event as usize,
        }
    }
}

/// Every counter at one time.
#[derive(Clone, Debug)]
pub(crate) struct Totals([u64; Counter::COUNT]);

impl Default for Totals {
    fn default() -> Self {
        Self([0; Counter::COUNT])
    }
}

impl Totals {
    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0[counter.index()]
    }

    pub(crate) fn events(&self, event: Event) -> u64 {
        self.get(Counter::Event(event))
    }

    pub(crate) fn waits(&self, kind: WaitKind) -> u64 {
        self.get(Counter::Waits(kind))
    }

    pub(crate) fn mean_wait_seconds(&self, kind: WaitKind) -> f64 {
        share(self.get(Counter::WaitMicroseconds(kind)), self.waits(kind)) / 1e6
    }

    /// The counts that are not zero.
    pub(crate) fn by_reason<R: Copy + Ord>(
        &self,
        reasons: &[R],
        counter: fn(R) -> Counter,
    ) -> BTreeMap<R, u64> {
        let counts = reasons.iter().map(|&reason| (reason, self.get(counter(reason))));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].saturating_sub(earlier.0[i])))
    }
}

struct Stripe([AtomicU64; Counter::COUNT]);

impl Default for Stripe {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

#[derive(Default)]
pub(crate) struct Counters(Striped<Stripe>);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, counter: Counter) {
        self.add_many(counter, 1);
    }

    /// Returns the count on this thread's stripe.
    #[inline]
    pub(crate) fn add_many(&self, counter: Counter, count: u64) -> u64 {
        self.0.local().0[counter.index()].fetch_add(count, Relaxed) + count
    }

    #[inline]
    pub(crate) fn event(&self, event: Event) {
        self.add(Counter::Event(event));
    }

    pub(crate) fn waited(&self, kind: WaitKind, time: Duration) {
        self.add(Counter::Waits(kind));
        self.add_many(Counter::WaitMicroseconds(kind), time.as_micros() as u64);
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals(std::array::from_fn(|i| self.0.iter().map(|stripe| stripe.0[i].load(Relaxed)).sum()))
    }
}
