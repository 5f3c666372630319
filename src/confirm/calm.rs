//! Whether misses are so rare that most reads need only be counted.
//!
//! Under ten misses a second, every miss goes to the handler as a check. So every read reaches the
//! handler whatever the filter says, and its key, the filter and its caller need not be looked at.

use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::per_second::PerSecond;
use crate::sync::Striped;

/// Reads take the full path until so many have been answered within the second. A small app is then
/// fully observed, and so is a flood that comes all at once.
const FULL_READS: u32 = 256;
/// So does one in this many of the rest, which keeps the checks and the reports alive.
const SAMPLE_ONE_IN: u64 = 64;
/// So many misses within a second end the calm.
const TOO_MANY_MISSES: u32 = 11;
/// So do this many more unanswered reads than when the second began. Storage that is locked answers
/// nothing, so a flood would show no miss until it was too late.
const TOO_MANY_MORE_UNANSWERED: i64 = 256;
/// The calm returns after so many seconds in which neither happened.
const QUIET_SECONDS: u32 = 10;

/// What becomes of a read that began in a calm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CalmRead {
    OnlyCounted,
    FullPath,
}

/// A read may end on another thread than it began on, so only the sums of the stripes mean anything.
#[derive(Default)]
struct Reads {
    begun: AtomicU64,
    ended: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Calm {
    /// Zero in a calm.
    ticks_until_calm: AtomicU32,
    answered: PerSecond<FULL_READS>,
    misses: PerSecond<TOO_MANY_MISSES>,
    reads: Striped<Reads>,
    unanswered_at_tick: AtomicI64,
}

impl Calm {
    #[inline]
    pub(crate) fn holds(&self) -> bool {
        self.ticks_until_calm.load(Relaxed) == 0
    }

    /// Must be followed by [`end_read`](Self::end_read).
    #[inline]
    pub(crate) fn begin_read(&self) -> CalmRead {
        let number: u64 = self.reads.local().begun.fetch_add(1, Relaxed);
        if number.is_multiple_of(SAMPLE_ONE_IN) {
            self.end_if_reads_pile_up();
            return CalmRead::FullPath;
        }
        if self.answered.is_reached() { CalmRead::OnlyCounted } else { CalmRead::FullPath }
    }

    #[inline]
    pub(crate) fn end_read(&self) {
        self.reads.local().ended.fetch_add(1, Relaxed);
        self.answered.count();
    }

    #[inline]
    pub(crate) fn note_miss(&self) {
        if self.misses.count() {
            self.end();
        }
    }

    pub(super) fn end(&self) {
        // The second that has begun is not a quiet one.
        self.ticks_until_calm.store(QUIET_SECONDS + 1, Relaxed);
    }

    /// Called once a second.
    pub(crate) fn tick(&self) {
        self.unanswered_at_tick.store(self.unanswered(), Relaxed);
        let _ = self.ticks_until_calm.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        self.answered.reset();
        self.misses.reset();
    }

    #[inline(never)]
    fn end_if_reads_pile_up(&self) {
        if self.unanswered() - self.unanswered_at_tick.load(Relaxed) >= TOO_MANY_MORE_UNANSWERED {
            self.end();
        }
    }

    fn unanswered(&self) -> i64 {
        let of_stripe = |reads: &Reads| -> i64 {
            reads.begun.load(Relaxed).wrapping_sub(reads.ended.load(Relaxed)).cast_signed()
        };
        self.reads.iter().map(of_stripe).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full_paths(calm: &Calm, reads: usize) -> usize {
        let read = |_: &usize| {
            let path: CalmRead = calm.begin_read();
            calm.end_read();
            path == CalmRead::FullPath
        };
        (0..reads).filter(read).count()
    }

    #[test]
    fn the_first_reads_of_each_second_and_a_sample_of_the_rest_take_the_full_path() {
        let calm: Calm = Calm::default();
        assert_eq!(full_paths(&calm, 256), 256);
        assert_eq!(full_paths(&calm, 6400), 100);
        calm.tick();
        assert_eq!(full_paths(&calm, 256), 256);
    }

    #[test]
    fn the_eleventh_miss_of_a_second_ends_it_for_ten_quiet_seconds() {
        let calm: Calm = Calm::default();
        for _ in 0..10 {
            calm.note_miss();
        }
        calm.tick();
        for _ in 0..11 {
            assert!(calm.holds());
            calm.note_miss();
        }
        for _ in 0..11 {
            assert!(!calm.holds());
            calm.tick();
        }
        assert!(calm.holds());
    }

    #[test]
    fn reads_that_pile_up_end_it_and_steady_long_polls_do_not() {
        let calm: Calm = Calm::default();
        for _ in 0..10 {
            full_paths(&calm, 1000);
            for _ in 0..200 {
                calm.begin_read();
            }
            calm.tick();
        }
        assert!(calm.holds());
        for _ in 0..256 + SAMPLE_ONE_IN {
            calm.begin_read();
        }
        assert!(!calm.holds());
    }
}
