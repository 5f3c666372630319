//! The counts and rates in the report.

use crate::counters::{Counter, Event, Totals, share};
use crate::outcome::Outcome;

/// With fewer keys in a call than this, on average, the confirm query saves storage nothing.
pub(super) const MIN_BATCH: f64 = 1.25;

/// Finished calls by [`Outcome`], and the rates that follow from them.
///
/// A *lookup* is a call that ended with the record found or missing. A rate is 0 when there is
/// nothing to divide by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Counts {
    /// The sum of the ten counts below.
    pub calls: u64,
    /// See [`Outcome::Rejected`].
    pub rejected: u64,
    /// See [`Outcome::NegativeHit`].
    pub negative_hits: u64,
    /// See [`Outcome::Coalesced`].
    pub coalesced: u64,
    /// See [`Outcome::CacheHit`].
    pub cache_hits: u64,
    /// See [`Outcome::StorageHit`].
    pub storage_hits: u64,
    /// See [`Outcome::EmptyHit`].
    pub empty_hits: u64,
    /// See [`Outcome::Refused`].
    pub refused: u64,
    /// See [`Outcome::Error`].
    pub errors: u64,
    /// See [`Outcome::Cancelled`].
    pub cancelled: u64,
    /// See [`Outcome::Other`].
    pub other: u64,
    /// The business hit rate: the share of lookups that found their record.
    pub hit_rate: f64,
    /// The share that the application's cache answered, of the lookups that got past the guards.
    pub cache_hit_rate: f64,
    /// The share of lookups that reached storage and found nothing.
    pub empty_hit_ratio: f64,
    /// The share of lookups for missing keys that were kept off storage. A miss that had a call of the
    /// confirm query to itself was not.
    pub absorbed_share: f64,
}

impl Counts {
    pub(crate) fn new(totals: &Totals) -> Self {
        let count = |outcome: Outcome| totals.get(Counter::Outcome(outcome));
        let counts: Self = Self {
            calls: Outcome::ALL.iter().copied().map(count).sum(),
            rejected: count(Outcome::Rejected),
            negative_hits: count(Outcome::NegativeHit),
            coalesced: count(Outcome::Coalesced),
            cache_hits: count(Outcome::CacheHit),
            storage_hits: count(Outcome::StorageHit),
            empty_hits: count(Outcome::EmptyHit),
            refused: count(Outcome::Refused),
            errors: count(Outcome::Error),
            cancelled: count(Outcome::Cancelled),
            other: count(Outcome::Other),
            ..Self::default()
        };
        let absorbed: u64 = counts.answered_by_guards().saturating_sub(single_key_calls(totals));
        Self {
            hit_rate: share(counts.found(), counts.lookups()),
            cache_hit_rate: share(counts.cache_hits, counts.found() + counts.empty_hits),
            empty_hit_ratio: share(counts.empty_hits, counts.lookups()),
            absorbed_share: share(absorbed, counts.missing()),
            ..counts
        }
    }

    /// Lookups of keys that were missing, whoever answered.
    pub fn missing(&self) -> u64 {
        self.answered_by_guards() + self.empty_hits
    }

    /// Calls that ended with the record found or missing.
    pub fn lookups(&self) -> u64 {
        self.missing() + self.found()
    }

    pub(super) fn found(&self) -> u64 {
        self.cache_hits + self.storage_hits
    }

    pub(super) fn answered_by_guards(&self) -> u64 {
        self.rejected + self.negative_hits + self.coalesced
    }
}

/// The calls of the confirm query, if they have about one key each. Otherwise 0.
pub(super) fn single_key_calls(totals: &Totals) -> u64 {
    let calls: u64 = totals.events(Event::ConfirmQuery);
    let keys: u64 = totals.events(Event::ConfirmKey);
    if share(keys, calls) < MIN_BATCH { calls } else { 0 }
}
