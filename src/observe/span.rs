//! What was counted in some stretch of time that ends now. The alarm and the advice judge by this.

use super::counts::Counts;
use crate::counters::{Event, Totals, share};

pub(crate) struct Span {
    pub(crate) seconds: f64,
    pub(crate) totals: Totals,
    /// Whether the miss limit had a queue at the start, and at how many ticks since.
    pub(super) began_with_queue: bool,
    pub(super) ticks_with_queue: u64,
}

impl Span {
    pub(crate) fn counts(&self) -> Counts {
        Counts::new(&self.totals)
    }

    pub(super) fn declined(&self) -> u64 {
        self.totals.events(Event::Declined)
    }

    /// Requests that failed, or were given up in the inner service. While the miss limit has a queue,
    /// its wait may have used up their time, so those say nothing of storage.
    pub(super) fn failed(&self) -> u64 {
        let counts: Counts = self.counts();
        let had_queue: bool = self.began_with_queue || self.ticks_with_queue > 0;
        if had_queue {
            return counts.errors;
        }
        counts.errors + counts.cancelled.saturating_sub(self.totals.events(Event::GivenUpWaiting))
    }

    /// Requests that the guards neither answered nor refused.
    pub(super) fn passed_on(&self) -> u64 {
        let counts: Counts = self.counts();
        counts.found() + counts.empty_hits + counts.other + self.failed()
    }

    pub(super) fn failed_share(&self) -> f64 {
        share(self.failed(), self.passed_on())
    }

    /// The calls of the confirm query, but no more than the rejections, since some calls are for keys
    /// that exist.
    pub(super) fn calls_for_rejections(&self) -> u64 {
        self.totals.events(Event::ConfirmQuery).min(self.counts().rejected)
    }
}
