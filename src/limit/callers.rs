//! Judges callers by how their requests have ended. Nothing here takes a lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bursts::Bursts;
use super::newcomers::{Group, GroupId, Newcomers};
use super::record::{Rank, Record};
use super::records::Records;
use super::{Arrival, Ending};
use crate::clock::Moment;

/// Where a running request is counted among the unanswered. It must be passed to [`Callers::end`].
#[derive(Clone, Copy, Default)]
pub(super) struct Unanswered {
    in_burst: bool,
    in_crowd: Option<GroupId>,
}

impl Unanswered {
    #[inline]
    pub(super) fn is_counted(self) -> bool {
        self.in_burst || self.in_crowd.is_some()
    }
}

pub(super) struct Callers {
    pub(super) records: Records,
    bursts: Bursts,
    newcomers: Newcomers,
    /// Whether any request waits.
    pub(super) has_queue: AtomicBool,
    /// Whether a miss usually takes so long that a crowd of them would hurt.
    pub(super) are_misses_costly: AtomicBool,
}

impl Callers {
    pub(super) fn new() -> Self {
        Self {
            records: Records::new(),
            bursts: Bursts::new(),
            newcomers: Newcomers::default(),
            has_queue: AtomicBool::new(false),
            are_misses_costly: AtomicBool::new(false),
        }
    }

    /// `None` if the request is not likely to miss.
    #[inline]
    pub(super) fn rank(&self, arrival: Arrival, record: Record, now: Moment) -> Option<Rank> {
        record.rank(|| self.group(arrival, record).mostly_misses(self.has_queue.load(Relaxed), now))
    }

    #[inline]
    fn group(&self, arrival: Arrival, record: Record) -> &Group {
        self.newcomers.group(GroupId::of(arrival, record))
    }

    /// Until when the request is held as part of a burst or a crowd, if it is. Requests with no known
    /// caller never are, since they may be anybody's.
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
        let in_burst: Option<Moment> = self.bursts.held_until(arrival.caller?, now);
        if in_burst.is_none() && record.is_newcomer() && self.are_misses_costly.load(Relaxed) {
            return self.group(arrival, record).crowd.held_until(now);
        }
        in_burst
    }

    /// The request goes on with no place.
    #[inline]
    pub(super) fn begin(&self, arrival: Arrival, record: Record, now: Moment) -> Unanswered {
        let mut unanswered: Unanswered = Unanswered::default();
        if !record.has_found_recently()
            && let Some(caller) = arrival.caller
        {
            unanswered.in_burst = self.bursts.begin(caller, now);
            if record.is_newcomer() {
                unanswered.in_crowd = Some(GroupId::of(arrival, record));
                self.group(arrival, record).crowd.begin(now);
            }
        }
        unanswered
    }

    pub(super) fn end(&self, arrival: Arrival, unanswered: Unanswered, ending: Ending) {
        if unanswered.in_burst
            && let Some(caller) = arrival.caller
        {
            self.bursts.end(caller);
        }
        if let Some(id) = unanswered.in_crowd {
            self.newcomers.group(id).crowd.end(ending);
        }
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
            self.group(arrival, before).note_answer(is_miss, has_queue, now);
        }
    }
}
