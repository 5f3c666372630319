//! How callers with no record of their own have fared in the last seconds.
//!
//! They are judged in groups, so that a flood of reads from public addresses says nothing against
//! health probes, members, writers, or visitors who have found a known key.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Arrival;
use super::crowd::Crowd;
use super::record::Record;
use crate::clock::Moment;

/// The share follows about this many answers.
const MEMORY: f32 = 8.0;
const STALE_AFTER: Duration = Duration::from_secs(2);

/// Threads may overwrite each other's updates, which loses a few answers of many.
#[derive(Default)]
pub(super) struct Group {
    pub(super) crowd: Crowd,
    missing_share: AtomicU32,
    last_answer: AtomicU64,
}

impl Group {
    /// While there is a queue, few newcomers are answered, so an old share must still hold.
    fn missing_share(&self, has_queue: bool, now: Moment) -> f32 {
        if !has_queue && now.since(Moment(self.last_answer.load(Relaxed))) > STALE_AFTER {
            return 0.0;
        }
        f32::from_bits(self.missing_share.load(Relaxed))
    }

    pub(super) fn mostly_misses(&self, has_queue: bool, now: Moment) -> bool {
        self.missing_share(has_queue, now) > 0.5
    }

    pub(super) fn note_answer(&self, is_miss: bool, has_queue: bool, now: Moment) {
        let share: f32 = self.missing_share(has_queue, now);
        let next: f32 = share + (f32::from(is_miss) - share) / MEMORY;
        self.missing_share.store(next.to_bits(), Relaxed);
        self.last_answer.fetch_max(now.0, Relaxed);
    }
}

/// Names a group: by the kind of caller, whether it has found a known key, and whether it writes.
#[derive(Clone, Copy)]
pub(super) struct GroupId(u8);

impl GroupId {
    #[inline]
    pub(super) fn of(arrival: Arrival, record: Record) -> Self {
        let kind: u8 = arrival.caller.map_or(0, |caller| caller.kind() as u8);
        Self(kind * 4 + u8::from(record.has_found_known_key) * 2 + u8::from(arrival.is_write))
    }
}

#[derive(Default)]
pub(super) struct Newcomers([Group; 16]);

impl Newcomers {
    #[inline]
    pub(super) fn group(&self, id: GroupId) -> &Group {
        &self.0[usize::from(id.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::{CallerId, CallerKind};
    use crate::clock::at_ms;

    fn read_by(kind: CallerKind) -> Arrival {
        Arrival { caller: Some(CallerId::new(1, kind)), is_write: false }
    }

    fn miss(group: &Group, times: u32) {
        for _ in 0..times {
            group.note_answer(true, false, at_ms(0));
        }
    }

    #[test]
    fn one_flooder_is_no_newcomer_before_it_can_spoil_its_group() {
        let group: Group = Group::default();
        miss(&group, 4);
        assert!(!group.mostly_misses(false, at_ms(0)));
        miss(&group, 2);
        assert!(group.mostly_misses(false, at_ms(0)));
    }

    #[test]
    fn a_group_is_forgiven_after_two_seconds_unless_there_is_a_queue() {
        let group: Group = Group::default();
        miss(&group, 20);
        assert!(group.mostly_misses(true, at_ms(2001)));
        assert!(!group.mostly_misses(false, at_ms(2001)));
    }

    #[test]
    fn a_flood_of_strangers_reads_spoils_no_other_group() {
        let newcomers: Newcomers = Newcomers::default();
        let stranger: Arrival = read_by(CallerKind::PublicAddress);
        miss(newcomers.group(GroupId::of(stranger, Record::NEW)), 20);
        for (arrival, record) in [
            (read_by(CallerKind::PrivateAddress), Record::NEW),
            (read_by(CallerKind::Account), Record::NEW),
            (Arrival { is_write: true, ..stranger }, Record::NEW),
            (stranger, Record::NEW.after_known_find()),
        ] {
            assert!(!newcomers.group(GroupId::of(arrival, record)).mostly_misses(true, at_ms(0)));
        }
    }
}
