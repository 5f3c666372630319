//! Invalidation in constant time and fixed memory.
//!
//! Each invalidation takes the next number from a counter and leaves it in the key's slot, or in
//! the slot for all keys. A cache fill notes the counter before it asks storage, and its answer is
//! valid only while neither slot is higher. Keys that share a slot cost each other one extra fill.
//!
//! An invalidation may also *hold off* its keys: until a given time, no fill of them begins.

use crate::sync::{AtomicU64, Ordering::SeqCst};

#[derive(Debug, Default)]
struct Slot {
    invalidated: AtomicU64,
    held_until: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Stamps {
    counter: AtomicU64,
    /// The latest hold of any slot, which spares most fills a read of their own slot.
    last_hold: AtomicU64,
    all: Slot,
    slots: Box<[Slot]>,
}

/// The counter as it stood when a fill began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp(u64);

impl Stamps {
    pub(crate) fn new(slots: usize) -> Self {
        let slots = (0..slots.next_power_of_two()).map(|_| Slot::default()).collect();
        Self {
            counter: AtomicU64::new(0),
            last_hold: AtomicU64::new(0),
            all: Slot::default(),
            slots,
        }
    }

    #[inline]
    fn slot(&self, key: u64) -> &Slot {
        &self.slots[key as usize & (self.slots.len() - 1)]
    }

    /// Begins a fill, unless its key is held off at `now`.
    #[inline]
    pub(crate) fn begin(&self, key: u64, now: u64) -> Option<Stamp> {
        // The mirror of the order in `invalidate`: a fill that misses the hold has an old stamp.
        let stamp = Stamp(self.counter.load(SeqCst));
        if now >= self.last_hold.load(SeqCst) {
            return Some(stamp);
        }
        let held_until =
            self.all.held_until.load(SeqCst).max(self.slot(key).held_until.load(SeqCst));
        (now >= held_until).then_some(stamp)
    }

    /// Whether the key has not been invalidated since the fill began.
    #[inline]
    pub(crate) fn is_valid(&self, key: u64, began: Stamp) -> bool {
        if self.counter.load(SeqCst) == began.0 {
            return true;
        }
        self.all.invalidated.load(SeqCst) <= began.0
            && self.slot(key).invalidated.load(SeqCst) <= began.0
    }

    /// Invalidates every fill of `key`, or of all keys, that has begun or begins before `held_until`.
    pub(crate) fn invalidate(&self, key: Option<u64>, held_until: u64) {
        let slot = key.map_or(&self.all, |key| self.slot(key));
        slot.held_until.fetch_max(held_until, SeqCst);
        self.last_hold.fetch_max(held_until, SeqCst);
        let next = self.counter.fetch_add(1, SeqCst) + 1;
        slot.invalidated.fetch_max(next, SeqCst);
    }
}
