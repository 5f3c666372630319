//! Lets the first answers to a sudden crowd of newcomers arrive before all of it is let in.
//!
//! A flood from thousands of addresses looks like any crowd until then, and could meanwhile hand
//! storage many seconds of work. This is the rule of [`bursts`](super::bursts) for a whole group.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Ending;
use super::bursts::LONGEST_HOLD;
use crate::clock::Moment;

/// Where a miss usually takes less, storage soon works off a whole crowd of them, so none is held.
pub(super) const COSTLY_MISS: Duration = Duration::from_millis(10);
const MAX_UNANSWERED: u32 = 64;
/// A crowd that has shown no miss is held no longer than this.
const HOLD_WITHOUT_MISS: Duration = Duration::from_millis(100);
/// One or two finds may be those of honest visitors within a flood.
const ENOUGH_FINDS: u32 = 4;
/// A group that stays near its maximum is held once in this time at most.
const REST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Crowd {
    unanswered: AtomicU32,
    /// When `unanswered` reached its maximum. The answers below are counted from then.
    filled_at: AtomicU64,
    finds: AtomicU32,
    misses: AtomicU32,
}

impl Crowd {
    /// The latest time until which the group's next request is held, if it is held now.
    pub(super) fn held_until(&self, now: Moment) -> Option<Moment> {
        if self.unanswered.load(Relaxed) < MAX_UNANSWERED
            || self.finds.load(Relaxed) >= ENOUGH_FINDS
        {
            return None;
        }
        let filled_at: Moment = Moment(self.filled_at.load(Relaxed));
        let hold: Duration =
            if self.misses.load(Relaxed) > 0 { LONGEST_HOLD } else { HOLD_WITHOUT_MISS };
        (now < filled_at.plus(hold)).then(|| filled_at.plus(LONGEST_HOLD))
    }

    pub(super) fn begin(&self, now: Moment) {
        let is_filled: bool = self.unanswered.fetch_add(1, Relaxed) + 1 == MAX_UNANSWERED;
        if is_filled && now.since(Moment(self.filled_at.load(Relaxed))) >= REST {
            self.finds.store(0, Relaxed);
            self.misses.store(0, Relaxed);
            self.filled_at.store(now.0, Relaxed);
        }
    }

    pub(super) fn end(&self, ending: Ending) {
        self.unanswered.fetch_sub(1, Relaxed);
        match ending {
            Ending::Found => _ = self.finds.fetch_add(1, Relaxed),
            Ending::Missed => _ = self.misses.fetch_add(1, Relaxed),
            Ending::Failed | Ending::HungUp => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    fn full() -> Crowd {
        let crowd: Crowd = Crowd::default();
        for _ in 0..MAX_UNANSWERED {
            assert_eq!(crowd.held_until(at_ms(0)), None);
            crowd.begin(at_ms(0));
        }
        crowd
    }

    fn answer_and_refill(crowd: &Crowd, ending: Ending, millis: u64) {
        crowd.end(ending);
        assert_eq!(crowd.held_until(at_ms(millis)), None, "each answer makes room");
        crowd.begin(at_ms(millis));
    }

    #[test]
    fn it_is_held_for_100_ms_or_for_250_once_it_has_missed() {
        let crowd: Crowd = full();
        assert!(crowd.held_until(at_ms(99)).is_some() && crowd.held_until(at_ms(100)).is_none());
        answer_and_refill(&crowd, Ending::Missed, 40);
        assert!(crowd.held_until(at_ms(249)).is_some() && crowd.held_until(at_ms(250)).is_none());
    }

    #[test]
    fn four_finds_let_it_in() {
        let crowd: Crowd = full();
        for _ in 0..4 {
            assert!(crowd.held_until(at_ms(10)).is_some());
            answer_and_refill(&crowd, Ending::Found, 10);
        }
        assert_eq!(crowd.held_until(at_ms(10)), None);
    }

    #[test]
    fn a_group_that_stays_near_its_maximum_is_held_once_in_two_seconds() {
        let crowd: Crowd = full();
        for (millis, is_held) in [(500, false), (1999, false), (2000, true)] {
            answer_and_refill(&crowd, Ending::Missed, millis);
            assert_eq!(crowd.held_until(at_ms(millis)).is_some(), is_held);
        }
    }
}
