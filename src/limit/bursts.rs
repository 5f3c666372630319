//! Lets the first answers to a burst arrive before all of it is let in.
//!
//! Until they do, nothing tells 3,000 missing keys from 3,000 that exist. So once a caller with no
//! recent find has 32 unknown keys unanswered, its next ones wait a moment.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::caller::CallerId;
use crate::clock::Moment;

const MAX_UNANSWERED: u16 = 32;
pub(super) const LONGEST_HOLD: Duration = Duration::from_millis(250);
/// 64 KiB.
const SLOTS: usize = 1 << 13;

/// One caller's unanswered requests.
#[derive(Clone, Copy)]
struct Burst {
    tag: u16,
    unanswered: u16,
    /// The millisecond at which `unanswered` last reached its maximum.
    filled_at: u32,
}

impl Burst {
    fn from_bits(bits: u64) -> Self {
        Self { tag: (bits >> 48) as u16, unanswered: (bits >> 32) as u16, filled_at: bits as u32 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.tag) << 48 | u64::from(self.unanswered) << 32 | u64::from(self.filled_at)
    }
}

fn millisecond_of(now: Moment) -> u32 {
    (now.0 / 1_000_000) as u32
}

/// A fixed table with no lock. A caller whose slot is in use by another is not counted.
pub(super) struct Bursts(Box<[AtomicU64]>);

impl Bursts {
    pub(super) fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    fn locate(&self, caller: CallerId) -> (&AtomicU64, u16) {
        (&self.0[caller.hash() as usize % SLOTS], (caller.hash() >> 32) as u16)
    }

    /// Until when the caller's next request is held, if it is. Long polls stay unanswered, so the
    /// hold is counted from when the burst filled up, and not for each request.
    pub(super) fn held_until(&self, caller: CallerId, now: Moment) -> Option<Moment> {
        let (slot, tag) = self.locate(caller);
        let burst: Burst = Burst::from_bits(slot.load(Relaxed));
        if burst.tag != tag || burst.unanswered < MAX_UNANSWERED {
            return None;
        }
        // Another thread may have read the clock a little later than this one.
        let millis: u32 =
            millisecond_of(now).wrapping_sub(burst.filled_at).cast_signed().unsigned_abs();
        let left: Duration = LONGEST_HOLD.saturating_sub(Duration::from_millis(millis.into()));
        (!left.is_zero()).then(|| now.plus(left))
    }

    /// Returns whether the request was counted. If so, it must be passed to [`end`](Self::end).
    pub(super) fn begin(&self, caller: CallerId, now: Moment) -> bool {
        let (slot, tag) = self.locate(caller);
        let counted = slot.fetch_update(Relaxed, Relaxed, |bits| {
            let mut burst: Burst = Burst::from_bits(bits);
            if burst.tag != tag && burst.unanswered > 0 {
                return None;
            }
            burst.tag = tag;
            burst.unanswered = burst.unanswered.checked_add(1)?;
            if burst.unanswered == MAX_UNANSWERED {
                burst.filled_at = millisecond_of(now);
            }
            Some(burst.to_bits())
        });
        counted.is_ok()
    }

    pub(super) fn end(&self, caller: CallerId) {
        let one: Burst = Burst { tag: 0, unanswered: 1, filled_at: 0 };
        self.locate(caller).0.fetch_sub(one.to_bits(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::CallerKind;
    use crate::clock::at_ms;

    /// Callers that all fall into one slot.
    fn caller(number: u64) -> CallerId {
        CallerId::new(number << 32, CallerKind::PublicAddress)
    }

    fn with_full_burst() -> Bursts {
        let bursts: Bursts = Bursts::new();
        for _ in 0..MAX_UNANSWERED {
            assert_eq!(bursts.held_until(caller(1), at_ms(100)), None);
            assert!(bursts.begin(caller(1), at_ms(100)));
        }
        bursts
    }

    #[test]
    fn the_hold_ends_250_ms_after_the_burst_filled_up() {
        let bursts: Bursts = with_full_burst();
        assert_eq!(bursts.held_until(caller(1), at_ms(200)), Some(at_ms(350)));
        assert_eq!(bursts.held_until(caller(1), at_ms(350)), None);
    }

    #[test]
    fn each_answer_makes_room() {
        let bursts: Bursts = with_full_burst();
        bursts.end(caller(1));
        assert_eq!(bursts.held_until(caller(1), at_ms(101)), None);
    }

    #[test]
    fn a_caller_who_shares_the_slot_is_neither_held_nor_counted() {
        let bursts: Bursts = with_full_burst();
        assert_eq!(bursts.held_until(caller(2), at_ms(100)), None);
        assert!(!bursts.begin(caller(2), at_ms(100)));
    }
}
