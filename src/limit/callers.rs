//! Judges callers by how their requests have ended. Nothing here takes a lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Arrival;
use super::bursts::Bursts;
use super::newcomers::Newcomers;
use super::record::{Rank, Record};
use super::records::Records;
use crate::clock::Moment;

pub(super) struct Callers {
    pub(super) records: Records,
    pub(super) bursts: Bursts,
    newcomers: Newcomers,
    /// Whether any request waits.
    pub(super) has_queue: AtomicBool,
}

impl Callers {
    pub(super) fn new() -> Self {
        Self {
            records: Records::new(),
            bursts: Bursts::new(),
            newcomers: Newcomers::default(),
            has_queue: AtomicBool::new(false),
        }
    }

    /// `None` if the request is not likely to miss.
    #[inline]
    pub(super) fn rank(&self, arrival: Arrival, record: Record, now: Moment) -> Option<Rank> {
        record.rank(|| {
            self.newcomers.group(arrival, record).mostly_misses(self.has_queue.load(Relaxed), now)
        })
    }

    /// Until when the request is held as part of a burst, if it is.
    #[inline]
    pub(super) fn held_until(
        &self,
        arrival: Arrival,
        record: Record,
        now: Moment,
    ) -> Option<Moment> {
        if record.has_found_recently() {
            return None;
        }
        self.bursts.held_until(arrival.caller?, now)
    }

    /// Returns whether the request counts towards a burst. Requests with no known caller never do,
    /// since they may be anybody's.
    #[inline]
    pub(super) fn count_in_burst(&self, arrival: Arrival, record: Record, now: Moment) -> bool {
        !record.has_found_recently()
            && arrival.caller.is_some_and(|caller| self.bursts.begin(caller, now))
    }

    #[inline]
    pub(super) fn note_find(&self, arrival: Arrival, now: Moment) {
        let before: Record = self.records.update(arrival.caller, now, Record::after_find);
        self.note_in_group(arrival, before, false, now);
    }

    #[inline]
    pub(super) fn note_miss(&self, arrival: Arrival, now: Moment) {
        let before: Record = self.records.update(arrival.caller, now, Record::after_miss);
        self.note_in_group(arrival, before, true, now);
    }

    #[inline]
    fn note_in_group(&self, arrival: Arrival, before: Record, is_miss: bool, now: Moment) {
        if before.is_newcomer() {
            let has_queue: bool = self.has_queue.load(Relaxed);
            self.newcomers.group(arrival, before).note_answer(is_miss, has_queue, now);
        }
    }
}
