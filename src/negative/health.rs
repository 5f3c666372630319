use std::collections::BTreeMap;

use super::store::NegativeStore;
use crate::counters::{Counter, Event, Totals};
use crate::outcome::{NotStored, PassReason};

/// The state of the negative cache. A keyspace with a confirm query stores no answer.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheHealth {
    /// Remembered answers, including expired and invalidated ones that have not been evicted yet.
    pub entries: u64,
    /// The memory that they take, out of `negative_max_bytes`.
    pub bytes: u64,
    /// Answers stored since the start.
    pub stored: u64,
    /// Requests that would have been given a remembered answer but for shadow mode.
    pub shadowed: u64,
    /// Times that it forgot everything because of a write. See [`by_url`](crate::http::by_url).
    pub flushes: u64,
    /// Calls passed through because the cache was unsure. Reasons with no calls are left out.
    pub passed: BTreeMap<PassReason, u64>,
    /// "Not found" answers that were not stored.
    pub not_stored: BTreeMap<NotStored, u64>,
}

impl CacheHealth {
    pub(crate) fn of(store: Option<&NegativeStore>, totals: &Totals) -> Self {
        let (entries, bytes) = store.map_or((0, 0), NegativeStore::size);
        Self {
            entries,
            bytes,
            stored: totals.events(Event::Stored),
            shadowed: totals.events(Event::ReplayShadowed),
            flushes: totals.events(Event::FlushedByWrite),
            passed: totals.by_reason(PassReason::ALL, Counter::CachePassed),
            not_stored: totals.by_reason(NotStored::ALL, Counter::NotStored),
        }
    }
}
