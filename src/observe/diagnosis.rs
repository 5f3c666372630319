//! Chooses the advice. A cause is named only if the counts show it, and otherwise the advice says what
//! was seen.

use super::advice::Advice;
use super::counts::{Counts, MIN_BATCH, single_key_calls};
use super::names::Names;
use super::span::Span;
use super::tally::Tally;
use crate::counters::{Counter, Event, share};
use crate::outcome::{AlarmState, Mode, NotStored, PassReason};

/// With fewer misses than this, shares of them are mostly chance.
const MIN_MISSES: u64 = 50;
/// The same for failures, and for requests with no readable key.
const MIN_FAULTS: u64 = 10;
const NOTABLE_FAILURES: f64 = 0.05;
const NEARLY_ALL: f64 = 0.9;

/// What a keyspace has to keep misses off storage with, and the state that it is in now.
#[derive(Clone, Copy)]
pub(crate) struct Guards {
    /// The filter, if there is one, and whether it is in use.
    pub(crate) filter: Option<Result<(), PassReason>>,
    /// The confirm query, if there is one, and whether it is in use.
    pub(crate) confirm: Option<Result<(), PassReason>>,
    /// Whether the confirm query is limited to one key in a call, and so saves storage nothing.
    pub(crate) confirm_takes_one_key: bool,
    pub(crate) has_limit_queue: bool,
    pub(crate) is_filter_mounted: bool,
    pub(crate) is_cache_mounted: bool,
    pub(crate) mode: Mode,
}

impl Guards {
    fn can_reject(&self) -> bool {
        self.filter.is_some() || self.confirm.is_some()
    }

    fn is_mounted(&self) -> bool {
        self.is_filter_mounted || self.is_cache_mounted
    }
}

/// All that is known of the recent seconds.
pub(super) struct Evidence<'a> {
    pub(super) guards: Guards,
    pub(super) alarm: AlarmState,
    pub(super) span: &'a Span,
    pub(super) counts: Counts,
    pub(super) tally: &'a Tally,
    /// `None` unless requests for one key keep asking for different entries of the negative cache.
    pub(super) split_by: Option<Names>,
    pub(super) unknown_extensions: Names,
}

impl Evidence<'_> {
    pub(super) fn advice(&self) -> Advice {
        if let Some(advice) = self.trouble() {
            return advice;
        }
        if let Some(advice) = self.no_flood_at_storage() {
            return advice;
        }
        let seen: Advice = Advice::Unexplained {
            empty_hits: self.counts.empty_hits,
            declined: self.span.declined(),
        };
        self.cause().unwrap_or(seen)
    }

    fn events(&self, event: Event) -> u64 {
        self.span.totals.events(event)
    }

    /// The checks of a confirm query reach storage on purpose, and there are at most ten a second.
    fn unplanned_empty_hits(&self) -> u64 {
        let checks: u64 =
            if self.guards.confirm.is_some() { self.events(Event::Checked) } else { 0 };
        self.counts.empty_hits.saturating_sub(checks)
    }

    /// Whether a cause that was counted this often can account for half of the misses at storage.
    fn accounts_for_misses(&self, count: u64) -> bool {
        count > 0 && count * 2 >= self.unplanned_empty_hits()
    }

    /// A request that passes both guards is counted by each.
    fn passed(&self, reason: PassReason) -> u64 {
        let by_filter: u64 = self.span.totals.get(Counter::FilterPassed(reason));
        by_filter.max(self.span.totals.get(Counter::CachePassed(reason)))
    }

    /// Many requests for one key also make calls of one key, but they share them.
    fn has_a_call_for_each_miss(&self) -> bool {
        if self.guards.confirm_takes_one_key {
            return self.span.calls_for_rejections() >= MIN_MISSES;
        }
        let calls: u64 = single_key_calls(&self.span.totals);
        calls >= MIN_MISSES && share(self.counts.answered_by_guards(), calls) < MIN_BATCH
    }

    /// What must be said however few misses reach storage.
    fn trouble(&self) -> Option<Advice> {
        if self.alarm == AlarmState::Failing {
            return Some(Advice::RequestsFail { share: self.span.failed_share() });
        }
        if let Some(Err(reason)) = self.guards.confirm
            && self.guards.mode != Mode::Off
        {
            return Some(Advice::Passed { reason });
        }
        let unreadable: u64 = self.passed(PassReason::KeyUnreadable);
        if unreadable >= MIN_FAULTS && unreadable * 2 > self.counts.calls {
            return Some(Advice::Passed { reason: PassReason::KeyUnreadable });
        }
        if self.alarm == AlarmState::Quiet {
            return None;
        }
        if self.has_a_call_for_each_miss() {
            return Some(Advice::OneKeyPerCall);
        }
        let refused: u64 = self.counts.refused;
        if self.alarm != AlarmState::Limiting && refused == 0 && self.span.ticks_with_queue < 2 {
            return None;
        }
        if self.tally.top_caller().is_some_and(|top| top.looks_like_proxy) {
            return Some(Advice::CallerLooksLikeProxy);
        }
        // A guard that is out of use has a remedy, so it matters more than the limit's work.
        match self.cause() {
            Some(cause @ Advice::MountGuard) => Some(cause),
            Some(cause @ Advice::Passed { reason }) if reason != PassReason::StorageSlow => {
                Some(cause)
            }
            _ => Some(Advice::Limiting { refused }),
        }
    }

    /// `None` if enough misses reach storage to look for the cause.
    fn no_flood_at_storage(&self) -> Option<Advice> {
        if self.alarm == AlarmState::StorageHit {
            return None;
        }
        let answered: u64 = self.counts.answered_by_guards();
        let misses: u64 = answered + self.unplanned_empty_hits() + self.span.declined();
        if misses >= MIN_MISSES && share(answered, misses) < NEARLY_ALL {
            return None;
        }
        // Few misses may only mean that requests do not get as far as an answer.
        let failed: u64 = self.span.failed();
        let is_notable: bool = failed >= MIN_FAULTS && self.span.failed_share() >= NOTABLE_FAILURES;
        if is_notable || (self.counts.errors > 0 && failed == self.span.passed_on()) {
            return Some(Advice::RequestsFail { share: self.span.failed_share() });
        }
        if self.passed(PassReason::StorageSlow) > 0 {
            return Some(Advice::Passed { reason: PassReason::StorageSlow });
        }
        Some(if misses < MIN_MISSES { Advice::TooFewMisses } else { Advice::NothingNeeded })
    }

    fn cause(&self) -> Option<Advice> {
        let guards: Guards = self.guards;
        // The guards never see a declined request as a miss, so their counts say nothing of it.
        if self.span.declined() > self.unplanned_empty_hits() {
            return None;
        }
        if guards.can_reject() && !guards.is_filter_mounted {
            return Some(Advice::MountGuard);
        }
        if guards.is_mounted() && guards.mode != Mode::Enforce {
            return Some(Advice::Enforce { mode: guards.mode });
        }
        if let Some(reason) = self.leading_pass_reason() {
            return Some(Advice::Passed { reason });
        }
        if guards.is_mounted() && self.accounts_for_misses(self.events(Event::WriteMissed)) {
            return Some(Advice::WritesMiss);
        }

        // No negative cache can answer the first lookup of a key.
        let repeat_share: f64 = self.tally.repeat_share();
        let reached_storage: f64 = share(self.counts.empty_hits, self.counts.missing());
        let keys_are_new: bool = 1.0 - repeat_share > reached_storage / 2.0;
        if guards.confirm.is_some() || (guards.filter.is_some() && keys_are_new) {
            let is_held: bool = self.accounts_for_misses(self.events(Event::FalsePositive));
            is_held.then_some(Advice::FilterHoldsKeys)
        } else if !self.accounts_for_misses(self.tally.lookups()) {
            // Their keys were not read, so nobody knows whether they repeat.
            None
        } else if keys_are_new {
            Some(Advice::Filter { negative_cache_absorbs: repeat_share })
        } else if guards.is_cache_mounted {
            self.why_not_replayed()
        } else {
            Some(Advice::NegativeCache { absorbs: repeat_share })
        }
    }

    /// The most frequent reason why the filter or the confirm query had no say.
    fn leading_pass_reason(&self) -> Option<PassReason> {
        let count = |reason: PassReason| match reason {
            // A filter that is back in use needs no remedy.
            PassReason::NotLoaded | PassReason::StoodDown | PassReason::TooOld
                if self.guards.filter != Some(Err(reason)) =>
            {
                0
            }
            // For the negative cache, these matter only if keys repeat.
            PassReason::CallerUnknown | PassReason::HeldOff | PassReason::StorageSlow => {
                self.span.totals.get(Counter::FilterPassed(reason))
            }
            _ => self.passed(reason),
        };
        self.leading(PassReason::ALL, count)
    }

    fn why_not_replayed(&self) -> Option<Advice> {
        let count = |counter: Counter| self.span.totals.get(counter);
        let flushes: u64 = self.events(Event::FlushedByWrite);
        // Only misses are counted as not stored, so that is the best evidence.
        match self.leading(NotStored::ALL, |reason| count(Counter::NotStored(reason))) {
            Some(NotStored::Invalidated) if flushes > 0 => return Some(Advice::Flushed),
            Some(reason) => return Some(Advice::NotStored { reason }),
            None => {}
        }
        match self.leading(PassReason::ALL, |reason| count(Counter::CachePassed(reason))) {
            Some(PassReason::CallerUnknown) => {
                return Some(Advice::CallerUnknown { extensions: self.unknown_extensions });
            }
            Some(reason) => return Some(Advice::Passed { reason }),
            None => {}
        }
        if let Some(headers) = self.split_by {
            return Some(Advice::EntriesSplit { headers });
        }
        // Each flush lets each key reach storage once more, and no entry lives less than a second.
        let let_through: u64 = flushes.saturating_mul(self.tally.distinct_keys());
        let ends_every_entry: bool = flushes as f64 > self.span.seconds.max(1.0);
        (ends_every_entry || self.accounts_for_misses(let_through)).then_some(Advice::Flushed)
    }

    /// The most frequent of these reasons, if it can account for the misses at storage.
    fn leading<R: Copy>(&self, reasons: &[R], count: impl Fn(R) -> u64) -> Option<R> {
        let reason: R = reasons.iter().copied().max_by_key(|&reason| count(reason))?;
        self.accounts_for_misses(count(reason)).then_some(reason)
    }
}
