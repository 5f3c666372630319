//! How many requests from the queue run at once: as many as storage answers within the backlog.
//!
//! That is Little's law. Each answer *earns* the backlog's worth of a place, and the number of places
//! is what is earned each second. If storage has room, answers take less than they earn, and the
//! number grows. If it is queuing, they take more, and the number falls.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fading::FadingSum;
use crate::clock::Moment;

pub(super) const FEWEST: f64 = 2.0;
const AT_FIRST: f64 = 16.0;
/// The fewest while nobody waits and misses are quick, so that an honest job can speed up.
const WHILE_IDLE: f64 = 32.0;
/// The number grows with the answers of about this long.
const GROWTH_MEMORY: Duration = Duration::from_millis(500);
/// It falls with those of this long, so that a pause does not undo what storage has shown it can take.
const FALL_MEMORY: Duration = Duration::from_secs(3);
/// A request gives its place back after this many backlogs, so that long polls block nothing.
const LEASE_BACKLOGS: u32 = 4;
/// A quicker miss probably needed no storage, and says little of what storage can take.
const FREE_MISS: Duration = Duration::from_millis(2);
/// Such a miss earns only this many times what it took.
const FREE_MISS_GAIN: u32 = 16;
const EXCUSES_PER_ANSWER: u32 = 2;
const MAX_EXCUSES: u32 = 16;

/// A place that is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lease {
    ends: Moment,
    number: u64,
}

/// How long a request took, beside the backlog at its end.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) took: Duration,
    pub(super) backlog: Duration,
    pub(super) now: Moment,
}

impl Timing {
    fn earned_by_miss(self) -> Duration {
        if self.took < FREE_MISS { self.took * FREE_MISS_GAIN } else { self.backlog }
    }
}

pub(super) struct Places {
    earned: FadingSum,
    earned_before: FadingSum,
    leases: BTreeSet<Lease>,
    next_number: u64,
    /// How many failures may still count as answers. Without that, a job with many errors starves.
    excuses: u32,
}

impl Places {
    pub(super) fn new() -> Self {
        Self {
            earned: FadingSum::new(GROWTH_MEMORY),
            earned_before: FadingSum::new(FALL_MEMORY),
            leases: BTreeSet::new(),
            next_number: 0,
            excuses: 0,
        }
    }

    /// The places that have been earned, which may be under the fewest that there are.
    pub(super) fn rate(&self, now: Moment) -> f64 {
        self.earned.rate(now).max(self.earned_before.rate(now))
    }

    pub(super) fn total(&self, now: Moment) -> usize {
        self.rate(now).max(FEWEST) as usize
    }

    pub(super) fn taken(&mut self, now: Moment) -> usize {
        while self.leases.first().is_some_and(|lease| lease.ends <= now) {
            self.leases.pop_first();
        }
        self.leases.len()
    }

    pub(super) fn start_afresh(&mut self, now: Moment) {
        self.earned.set_rate(AT_FIRST, now);
    }

    /// Or a job that comes in batches would begin each with the fewest places.
    pub(super) fn note_lull(&mut self, now: Moment) {
        if self.taken(now) == 0 && self.rate(now) < AT_FIRST {
            self.start_afresh(now);
        }
    }

    pub(super) fn add_for_trial(&mut self, now: Moment) {
        self.earned.set_rate(self.earned.rate(now) + AT_FIRST, now);
    }

    pub(super) fn note_idle(&mut self, now: Moment) {
        self.earned.set_rate(self.earned.rate(now).max(WHILE_IDLE), now);
    }

    pub(super) fn take(&mut self, backlog: Duration, now: Moment) -> Lease {
        self.next_number += 1;
        let lease: Lease =
            Lease { ends: now.plus(backlog * LEASE_BACKLOGS), number: self.next_number };
        self.leases.insert(lease);
        lease
    }

    pub(super) fn give_back(&mut self, lease: Lease) {
        self.leases.remove(&lease);
    }

    /// A miss shows what storage can take, whether or not it held a place.
    pub(super) fn end_miss(&mut self, lease: Option<Lease>, timing: Timing) {
        if let Some(lease) = lease {
            self.give_back_answered(lease);
        }
        self.earn(timing.earned_by_miss(), timing.now);
    }

    /// A slow find, such as an upload, pays for the time that it held its place.
    pub(super) fn end_find(&mut self, lease: Lease, Timing { took, backlog, now }: Timing) {
        self.give_back_answered(lease);
        let held: Duration = took.min(backlog * LEASE_BACKLOGS);
        self.earn(backlog.max(held * 2), now);
    }

    /// Storage may still be working on a request that failed or hung up. So unless it is excused, it
    /// keeps its place for the backlog and earns nothing. Otherwise a pause would become an outage.
    pub(super) fn end_unanswered(&mut self, lease: Lease, timing: Timing) {
        let was_held: bool = self.leases.remove(&lease);
        if self.excuses > 0 {
            self.excuses -= 1;
            // It pays for the time that it held its place, or slow failures would starve other keys.
            let held: Duration = timing.took.min(timing.backlog * LEASE_BACKLOGS);
            self.earn(held.max(timing.earned_by_miss()), timing.now);
        } else if was_held {
            let ends: Moment = timing.now.plus(timing.backlog.saturating_sub(timing.took));
            self.leases.insert(Lease { ends, ..lease });
        }
    }

    fn give_back_answered(&mut self, lease: Lease) {
        self.give_back(lease);
        self.excuses = (self.excuses + EXCUSES_PER_ANSWER).min(MAX_EXCUSES);
    }

    fn earn(&mut self, time: Duration, now: Moment) {
        self.earned.add(time.as_secs_f64(), now);
        self.earned_before.add(time.as_secs_f64(), now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    const BACKLOG: Duration = Duration::from_millis(250);

    fn timing(took: u64, now: u64) -> Timing {
        Timing { took: Duration::from_millis(took), backlog: BACKLOG, now: at_ms(now) }
    }

    #[test]
    fn there_are_as_many_as_storage_answers_within_the_backlog() {
        let mut places: Places = Places::new();
        for millis in (0..=5000).step_by(10) {
            places.end_miss(None, timing(40, millis));
        }
        assert_eq!(places.total(at_ms(5000)), 25);
        assert_eq!(places.total(at_ms(8000)), 7, "a pause of three seconds");
        assert_eq!(places.total(at_ms(60_000)), 2);
    }

    #[test]
    fn answers_that_took_no_time_earn_nothing() {
        let mut places: Places = Places::new();
        for millis in 0..5000 {
            places.end_miss(None, timing(0, millis));
        }
        assert_eq!(places.total(at_ms(5000)), 2);
    }

    #[test]
    fn a_long_poll_gives_its_place_back_after_a_second() {
        let mut places: Places = Places::new();
        places.take(BACKLOG, at_ms(0));
        assert_eq!((places.taken(at_ms(999)), places.taken(at_ms(1000))), (1, 0));
    }

    #[test]
    fn a_failure_keeps_its_place_unless_an_answer_has_excused_it() {
        let mut places: Places = Places::new();
        let answered: Lease = places.take(BACKLOG, at_ms(0));
        places.end_miss(Some(answered), timing(10, 10));
        for _ in 0..3 {
            let lease: Lease = places.take(BACKLOG, at_ms(10));
            places.end_unanswered(lease, timing(20, 30));
        }
        assert_eq!((places.taken(at_ms(259)), places.taken(at_ms(260))), (1, 0));
    }
}
