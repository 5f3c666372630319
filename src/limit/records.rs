//! The [`Record`] of each caller, in a fixed table with no lock.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::record::Record;
use crate::caller::CallerId;
use crate::clock::Moment;

/// 65,536 records in 512 KiB.
const BUCKETS: usize = 1 << 14;
/// A slow request reports its end with a time that may be this far behind its caller's record.
const MAX_SECONDS_BEHIND: u16 = 600;

/// Each slot holds a tag from its caller's hash, the second of its last change, and the record.
#[derive(Default)]
struct Bucket([AtomicU64; 4]);

pub(super) struct Records(Box<[Bucket]>);

#[derive(Clone, Copy)]
struct Entry {
    /// Zero in an empty slot.
    tag: u16,
    second: u16,
    record: Record,
}

impl Entry {
    #[inline]
    fn from_bits(bits: u64) -> Self {
        let record: Record = Record::from_bits(bits as u32);
        Self { tag: (bits >> 48) as u16, second: (bits >> 32) as u16, record }
    }

    #[inline]
    fn to_bits(self) -> u64 {
        u64::from(self.tag) << 48 | u64::from(self.second) << 32 | u64::from(self.record.to_bits())
    }

    #[inline]
    fn age(self, second: u16) -> u16 {
        if self.second.wrapping_sub(second) <= MAX_SECONDS_BEHIND {
            return 0;
        }
        second.wrapping_sub(self.second)
    }

    #[inline]
    fn as_of(self, second: u16) -> Self {
        let age: u16 = self.age(second);
        Self { second: self.second.wrapping_add(age), record: self.record.aged(age), ..self }
    }
}

#[inline]
fn second_of(now: Moment) -> u16 {
    (now.0 / 1_000_000_000) as u16
}

impl Bucket {
    #[inline]
    fn find(&self, tag: u16) -> Option<&AtomicU64> {
        self.0.iter().find(|slot| Entry::from_bits(slot.load(Relaxed)).tag == tag)
    }

    fn least_worth_keeping(&self, second: u16) -> &AtomicU64 {
        let worth = |slot: &&AtomicU64| {
            let entry: Entry = Entry::from_bits(slot.load(Relaxed));
            let record: Record = entry.as_of(second).record;
            (entry.tag != 0, record.worth_keeping(), Reverse(entry.age(second)))
        };
        self.0.iter().min_by_key(worth).expect("a bucket has slots")
    }
}

impl Records {
    pub(super) fn new() -> Self {
        Self((0..BUCKETS).map(|_| Bucket::default()).collect())
    }

    /// The caller's bucket and its tag there. All requests with no known caller share one record.
    #[inline]
    fn locate(&self, caller: Option<CallerId>) -> (&Bucket, u16) {
        let hash: u64 = caller.map_or(0, CallerId::hash);
        (&self.0[hash as usize % BUCKETS], ((hash >> 32) as u16).max(1))
    }

    #[inline]
    pub(super) fn get(&self, caller: Option<CallerId>, now: Moment) -> Record {
        let (bucket, tag) = self.locate(caller);
        let mut entries = bucket.0.iter().map(|slot| Entry::from_bits(slot.load(Relaxed)));
        match entries.find(|entry| entry.tag == tag) {
            Some(entry) => entry.as_of(second_of(now)).record,
            None => Record::NEW,
        }
    }

    /// Returns the record as it was before the change.
    #[inline]
    pub(super) fn update(
        &self,
        caller: Option<CallerId>,
        now: Moment,
        change: impl Fn(Record) -> Record,
    ) -> Record {
        let (bucket, tag) = self.locate(caller);
        let second: u16 = second_of(now);
        let slot: &AtomicU64 =
            bucket.find(tag).unwrap_or_else(|| bucket.least_worth_keeping(second));
        let mut before: Record = Record::NEW;
        let _ = slot.fetch_update(Relaxed, Relaxed, |bits| {
            let mut entry: Entry = match Entry::from_bits(bits) {
                own if own.tag == tag => own.as_of(second),
                _ => Entry { tag, second, record: Record::NEW },
            };
            before = entry.record;
            entry.record = change(before);
            // A regular's record changes once a second, so its requests share no cache line.
            (entry.to_bits() != bits).then_some(entry.to_bits())
        });
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::CallerKind;
    use crate::clock::at_ms;

    /// Callers that all fall into one bucket.
    fn caller(number: u64) -> Option<CallerId> {
        Some(CallerId::new(number << 32 | 7, CallerKind::PublicAddress))
    }

    #[test]
    fn ever_new_addresses_push_out_neither_a_regular_nor_a_flooder() {
        let records: Records = Records::new();
        records.update(caller(1), at_ms(0), Record::after_known_find);
        for _ in 0..50 {
            records.update(caller(2), at_ms(0), Record::after_miss);
        }
        for number in 3..10_000 {
            records.update(caller(number), at_ms(number), Record::after_miss);
        }
        assert!(records.get(caller(1), at_ms(10_000)).is_regular());
        assert!(records.get(caller(2), at_ms(10_000)).rank(|| false).is_some());
        assert_eq!(records.get(caller(3), at_ms(10_000)), Record::NEW);
    }

    #[test]
    fn a_flooder_gets_a_record_in_a_table_full_of_regulars() {
        let records: Records = Records::new();
        for number in 1..100 {
            records.update(caller(number), at_ms(0), Record::after_find);
        }
        for _ in 0..4 {
            records.update(caller(500), at_ms(0), Record::after_miss);
        }
        assert!(records.get(caller(500), at_ms(0)).rank(|| false).is_some());
    }

    #[test]
    fn a_time_from_before_the_last_change_does_not_age_a_record() {
        let records: Records = Records::new();
        for millis in [30_000, 30_000, 0, 0] {
            records.update(None, at_ms(millis), Record::after_miss);
        }
        assert!(records.get(None, at_ms(30_000)).rank(|| false).is_some());
    }
}
