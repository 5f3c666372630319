//! Each caller's record of finding and missing, in a fixed table with no lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Moment;

/// 512 KiB.
const SLOTS: usize = 1 << 16;
const TICK_NANOS: u64 = 1 << 32;
/// A minute.
const HALF_LIFE_TICKS: f32 = 14.0;
const BEST: f32 = -16.0;
const DEBT: f32 = 16.0;
/// What a miss takes from the credit of another caller who holds its slot.
const WEAR: f32 = 0.25;

/// The seeded hash of a [`Caller`](crate::Caller).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CallerId(pub(super) u64);

/// Misses raise it and finds lower it. A new caller has zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score(f32);

/// Lower ranks are served first.
pub(super) type Rank = u8;
pub(super) const RANKS: Rank = 16;
pub(super) const FIRST_DEBTORS: Rank = 2;

impl Score {
    pub(super) fn is_credit(self) -> bool {
        self.0 < -0.25
    }

    pub(super) fn is_debt(self) -> bool {
        self.0 >= DEBT
    }

    /// New callers; others not in debt; debtors' known keys; debtors, by the logarithm of their debt.
    pub(super) fn rank(self, is_key_known: bool) -> Rank {
        match self.0 {
            ..0.5 => 0,
            ..DEBT => 1,
            _ if is_key_known => FIRST_DEBTORS,
            debt => (1 + (debt.log2() / 2.0) as Rank).min(RANKS - 1),
        }
    }
}

/// A slot holds 16 bits of its caller's id, the tick of its last change, and the score.
pub(super) struct Scores(Box<[AtomicU64]>);

fn pack(caller: CallerId, tick: u16, score: f32) -> u64 {
    caller.0 >> 48 << 48 | u64::from(tick) << 32 | u64::from(score.to_bits())
}

impl Scores {
    pub(super) fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }

    pub(super) fn get(&self, caller: CallerId, now: Moment) -> Score {
        self.add(caller, 0.0, now)
    }

    /// Returns the score as it was before.
    #[inline]
    pub(super) fn add(&self, caller: CallerId, change: f32, now: Moment) -> Score {
        let (slot, tick) = (&self.0[caller.0 as usize % SLOTS], (now.0 / TICK_NANOS) as u16);
        let mut before = 0.0;
        let _ = slot.fetch_update(Relaxed, Relaxed, |packed| {
            let (changed_at, mut score) = ((packed >> 32) as u16, f32::from_bits(packed as u32));
            // A slow request ends with a time from a few ticks before another's.
            let tick = if changed_at.wrapping_sub(tick) < 16 { changed_at } else { tick };
            if tick != changed_at {
                score *= (-f32::from(tick.wrapping_sub(changed_at)) / HALF_LIFE_TICKS).exp2();
            }
            let is_own = packed >> 48 == caller.0 >> 48;
            before = if is_own { score } else { 0.0 };
            // Ever new addresses that miss must not push a caller in credit out of the table. But a
            // flooder who never got the slot would stay new for ever, so its misses wear the credit down.
            let after = if !is_own && change > 0.0 && Score(score).is_credit() {
                pack(CallerId(packed), tick, score + WEAR)
            } else {
                pack(caller, tick, (before + change).max(BEST))
            };
            // A regular caller stays at the best score, and so writes nothing that cores share.
            (change != 0.0 && after != packed).then_some(after)
        });
        Score(before)
    }
}
