//! Counts over the sliding window, as the difference from an earlier copy of the totals.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;
use crate::counters::Totals;

/// The window slides in this many steps.
const STEPS: u32 = 60;

pub(super) struct Window {
    length: Duration,
    /// The first is the newest that is at least `length` old, or the start.
    copies: VecDeque<(Moment, Totals)>,
}

impl Window {
    pub(super) fn new(length: Duration, now: Moment) -> Self {
        Self { length, copies: [(now, Totals::default())].into() }
    }

    /// Slides on to `now`, and returns what was counted within the window.
    pub(super) fn advance(&mut self, totals: &Totals, now: Moment) -> Totals {
        if self.copies.back().is_none_or(|(at, _)| now.since(*at) >= self.length / STEPS) {
            self.copies.push_back((now, totals.clone()));
        }
        while self.copies.get(1).is_some_and(|(at, _)| now.since(*at) >= self.length) {
            self.copies.pop_front();
        }
        totals.since(&self.copies[0].1)
    }
}
