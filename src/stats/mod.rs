//! Counters and sketches. Each thread writes to its own stripe, and readers add the stripes up.

mod advice;
pub(crate) mod alarm;
pub(crate) mod counts;
pub(crate) mod missing;
mod repeats;
pub(crate) mod window;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use self::missing::Intake;
use crate::outcome::{NotStored, Outcome, PassReason};
use crate::sync::{Padded, lock};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The filter lacked a key, whether or not the request was then rejected.
    FilterLacked,
    FalsePositive,
    Checked,
    Shadowed,
    WrongRejection,
    Rebuilt,
    RebuildFailed,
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
    Event(Event),
}

impl Counter {
    const FILTER_PASSED: usize = Outcome::ALL.len();
    const CACHE_PASSED: usize = Self::FILTER_PASSED + PassReason::ALL.len();
    const NOT_STORED: usize = Self::CACHE_PASSED + PassReason::ALL.len();
    const EVENTS: usize = Self::NOT_STORED + NotStored::ALL.len();
    const COUNT: usize = Self::EVENTS + Event::Resynced as usize + 1;

    #[inline]
    fn index(self) -> usize {
        match self {
            Self::Outcome(outcome) => outcome as usize,
            Self::FilterPassed(reason) => Self::FILTER_PASSED + reason as usize,
            Self::CachePassed(reason) => Self::CACHE_PASSED + reason as usize,
            Self::NotStored(reason) => Self::NOT_STORED + reason as usize,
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

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].saturating_sub(earlier.0[i])))
    }
}

struct Stripe {
    counters: [AtomicU64; Counter::COUNT],
    missing: Mutex<Intake>,
}

pub(crate) struct Stats {
    stripes: Box<[Padded<Stripe>]>,
}

impl Stats {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let stripe = |_| {
            Padded(Stripe {
                counters: std::array::from_fn(|_| AtomicU64::new(0)),
                missing: Mutex::default(),
            })
        };
        Self { stripes: (0..(cores * 2).clamp(16, 128).next_power_of_two()).map(stripe).collect() }
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.stripes[THREAD.with(|thread| *thread) & (self.stripes.len() - 1)].0
    }

    /// Returns the count on this thread's stripe.
    #[inline]
    pub(crate) fn add(&self, counter: Counter) -> u64 {
        self.stripe().counters[counter.index()].fetch_add(1, Relaxed) + 1
    }

    #[inline]
    pub(crate) fn event(&self, event: Event) -> u64 {
        self.add(Counter::Event(event))
    }

    #[inline]
    pub(crate) fn note_missing(&self, key: &[u8], hash: u64) {
        lock(&self.stripe().missing).note(key, hash);
    }

    pub(crate) fn totals(&self) -> Totals {
        let total =
            |i: usize| self.stripes.iter().map(|stripe| stripe.0.counters[i].load(Relaxed)).sum();
        Totals(std::array::from_fn(total))
    }

    fn intakes(&self) -> impl Iterator<Item = &Mutex<Intake>> {
        self.stripes.iter().map(|stripe| &stripe.0.missing)
    }
}
