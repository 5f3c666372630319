//! What was counted in some stretch of time that ends now. The alarm and the advice judge by this.

use super::counts::Counts;
use crate::counters::{Counter, Event, Totals, share};
use crate::outcome::WaitKind;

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

    /// Requests that failed or were given up. While the miss limit has a queue, those that were
    /// given up may have been waiting in it, so they say nothing of storage.
    pub(super) fn failed(&self) -> u64 {
        let counts: Counts = self.counts();
        let had_queue: bool = self.began_with_queue || self.ticks_with_queue > 0;
        if had_queue { counts.errors } else { counts.errors + counts.cancelled }
    }

    /// Requests that the guards neither answered nor refused.
    pub(super) fn passed_on(&self) -> u64 {
        let counts: Counts = self.counts();
        counts.found() + counts.empty_hits + counts.other + self.failed()
    }

    pub(super) fn failed_share(&self) -> f64 {
        share(self.failed(), self.passed_on())
    }

    /// Whether requests queue for a confirm query that takes them one at a time. A lone client that
    /// waits for each answer also makes one call for each key, but only ever occupies one connection.
    /// By Little's law, more than one request waits on average if the waits add up to more than the span.
    pub(super) fn queues_for_single_keys(&self) -> bool {
        let waited: f64 =
            self.totals.get(Counter::WaitMicroseconds(WaitKind::Confirm)) as f64 / 1e6;
        self.counts().single_key_calls(&self.totals) > 0 && waited > self.seconds
    }
}
