//! Works out the leading reason why missing keys reach storage.

use super::advice::Advice;
use super::counts::Counts;
use super::names::Names;
use crate::counters::{Counter, Event, Totals, share};
use crate::outcome::{Mode, NotStored, PassReason};

const MIN_MISSES: u64 = 50;
const ENOUGH_ABSORBED: f64 = 0.9;
const MIN_FAILURES: u64 = 10;
const NOTABLE_FAILURES: f64 = 0.01;

/// What a keyspace has to keep missing keys off storage with.
#[derive(Clone, Copy)]
pub(crate) struct Guards {
    pub(crate) has_filter: bool,
    /// The confirm query, if there is one, and whether it is in use.
    pub(crate) confirm: Option<Result<(), PassReason>>,
    pub(crate) is_filter_mounted: bool,
    pub(crate) is_cache_mounted: bool,
    pub(crate) mode: Mode,
}

pub(super) struct Symptoms<'a> {
    pub(super) guards: Guards,
    pub(super) window: &'a Totals,
    pub(super) is_alarm_raised: bool,
    /// The recent lookups of missing keys, and the share that a negative cache could answer.
    pub(super) misses: u64,
    pub(super) repeat_share: f64,
    /// `None` unless entries are split.
    pub(super) split_by: Option<Names>,
    pub(super) unknown_extensions: Names,
}

impl Symptoms<'_> {
    pub(super) fn advice(&self) -> Advice {
        let Guards { has_filter, confirm, is_filter_mounted, is_cache_mounted, .. } = self.guards;
        let (counts, is_guarded) =
            (Counts::new(self.window), is_filter_mounted || is_cache_mounted);
        if let Some(advice) = self.trouble(&counts) {
            return advice;
        }
        let is_absorbed = counts.empty_hits == 0 || counts.absorbed_share >= ENOUGH_ABSORBED;
        let has_few_misses = self.misses.max(counts.missing()) < MIN_MISSES;
        if !self.is_alarm_raised && (has_few_misses || is_guarded && is_absorbed) {
            return self.all_clear(&counts, has_few_misses);
        }
        if (has_filter || confirm.is_some()) && !is_filter_mounted {
            return Advice::MountGuard;
        }
        if let Some(advice) = self.why_not_rejected(counts.empty_hits) {
            return advice;
        }
        if is_guarded && self.window.events(Event::WriteMissed) * 2 > counts.empty_hits {
            return Advice::WritesMiss;
        }
        if confirm.is_some() && self.window.events(Event::Checked) * 2 > counts.empty_hits {
            return Advice::MissesAreChecks;
        }
        // No negative cache can answer the first lookup of a key.
        let reached_storage = 1.0 - counts.absorbed_share;
        if confirm.is_some() || 1.0 - self.repeat_share > reached_storage / 2.0 {
            match (has_filter, confirm) {
                (true, _) => Advice::FilterHoldsKeys,
                (false, Some(_)) => Advice::FilterBeforeConfirm,
                (false, None) => Advice::Filter { negative_cache_absorbs: self.repeat_share },
            }
        } else if is_cache_mounted {
            self.why_not_replayed(counts.empty_hits)
        } else {
            Advice::NegativeCache { absorbs: self.repeat_share }
        }
    }

    /// What must be said however few empty hits there are.
    fn trouble(&self, counts: &Counts) -> Option<Advice> {
        match self.guards.confirm {
            Some(Err(reason)) if self.guards.mode != Mode::Off => Some(Advice::Passed { reason }),
            _ if counts.refused > 0 => Some(Advice::Limiting { refused: counts.refused }),
            _ => None,
        }
    }

    /// Empty hits are few, but that may be because lookups do not end.
    fn all_clear(&self, counts: &Counts, has_few_misses: bool) -> Advice {
        let failed = share(counts.errors + counts.cancelled, counts.calls);
        let reason = PassReason::StorageSlow;
        let timed_out = [Counter::FilterPassed(reason), Counter::CachePassed(reason)];
        if timed_out.into_iter().any(|counter| self.window.get(counter) > 0) {
            Advice::Passed { reason }
        } else if counts.errors + counts.cancelled >= MIN_FAILURES && failed >= NOTABLE_FAILURES {
            Advice::RequestsFail { share: failed }
        } else if has_few_misses {
            Advice::TooFewMisses
        } else {
            Advice::NothingNeeded
        }
    }

    fn why_not_rejected(&self, empty_hits: u64) -> Option<Advice> {
        let Guards { has_filter, confirm, mode, .. } = self.guards;
        let can_reject = has_filter || confirm.is_some();
        if can_reject && mode != Mode::Enforce {
            return Some(Advice::Enforce { mode });
        }
        let passed = |reason| {
            let by_cache = match reason {
                // These stop the negative cache alone.
                PassReason::CallerUnknown | PassReason::HeldOff | PassReason::StorageSlow => 0,
                _ => self.window.get(Counter::CachePassed(reason)),
            };
            (
                by_cache.max(self.window.get(Counter::FilterPassed(reason))),
                Advice::Passed { reason },
            )
        };
        leading(PassReason::ALL.iter().copied().map(passed), empty_hits)
    }

    fn why_not_replayed(&self, empty_hits: u64) -> Advice {
        let passed = PassReason::ALL.iter().map(|&reason| {
            let advice = match reason {
                PassReason::CallerUnknown => {
                    Advice::CallerUnknown { extensions: self.unknown_extensions }
                }
                _ => Advice::Passed { reason },
            };
            (self.window.get(Counter::CachePassed(reason)), advice)
        });
        let flushed = (self.window.events(Event::FlushedByWrite) > 0).then_some(Advice::Flushed);
        let not_stored = NotStored::ALL.iter().map(|&reason| {
            let advice = flushed.filter(|_| reason == NotStored::Invalidated);
            (
                self.window.get(Counter::NotStored(reason)),
                advice.unwrap_or(Advice::NotStored { reason }),
            )
        });
        // Only missing keys count as not stored, so that is the better evidence.
        leading(not_stored, empty_hits)
            .or_else(|| leading(passed, empty_hits))
            .or(self.split_by.map(|headers| Advice::EntriesSplit { headers }))
            .or(flushed)
            .unwrap_or(Advice::EntriesEnd)
    }
}

/// The most frequent cause, if it can account for half of the empty hits.
fn leading(causes: impl Iterator<Item = (u64, Advice)>, empty_hits: u64) -> Option<Advice> {
    let (count, advice) = causes.max_by_key(|&(count, _)| count)?;
    (count > 0 && count >= empty_hits / 2).then_some(advice)
}
