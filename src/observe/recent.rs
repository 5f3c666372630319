//! The recent seconds, which the report's lists, the advice and the log all speak of.
//!
//! They begin when the alarm last changed, so that one flood is never mixed with the calm or the flood
//! before it. They go back no further than the sliding window.

use std::collections::VecDeque;
use std::time::Duration;

use super::span::Span;
use super::tally::Tally;
use crate::clock::Moment;
use crate::counters::Totals;

/// The alarm judges this many ticks, so each of the newest keeps a period of its own.
pub(super) const ALARM_TICKS: usize = 3;
/// Older ticks are merged into about this many periods, which bounds the memory.
const MERGED_PERIODS: u32 = 6;

struct Period {
    began: Moment,
    totals_before: Totals,
    began_with_queue: bool,
    ticks_with_queue: u64,
    tally: Tally,
}

impl Period {
    fn begin(now: Moment, totals: Totals, has_queue: bool) -> Self {
        Self {
            began: now,
            totals_before: totals,
            began_with_queue: has_queue,
            ticks_with_queue: 0,
            tally: Tally::default(),
        }
    }
}

/// Where a stretch of the recent seconds begins. It is valid until the next tick or restart.
#[derive(Clone, Copy)]
pub(super) struct Start(usize);

impl Start {
    pub(super) const OLDEST: Self = Self(0);
}

pub(super) struct Recent {
    longest: Duration,
    /// Oldest first. The last is still being counted, so there is always one.
    periods: VecDeque<Period>,
}

impl Recent {
    pub(super) fn new(longest: Duration, now: Moment) -> Self {
        Self { longest, periods: [Period::begin(now, Totals::default(), false)].into() }
    }

    fn current(&mut self) -> &mut Period {
        self.periods.back_mut().expect("the last period is never removed")
    }

    pub(super) fn current_tally(&mut self) -> &mut Tally {
        &mut self.current().tally
    }

    /// Ends the current period, and begins the next.
    pub(super) fn tick(&mut self, totals: &Totals, has_queue: bool, now: Moment) {
        self.current().ticks_with_queue += u64::from(has_queue);
        self.periods.push_back(Period::begin(now, totals.clone(), has_queue));

        // The period that has just become too old for the alarm joins the one before, if that is short.
        let Start(alarm_start) = self.alarm_start();
        if let Some(older) = alarm_start.checked_sub(2)
            && self.length_of(older) < self.longest / MERGED_PERIODS
            && let Some(newer) = self.periods.remove(older + 1)
        {
            self.periods[older].ticks_with_queue += newer.ticks_with_queue;
            self.periods[older].tally.merge(&newer.tally);
        }
        while self.alarm_start().0 > 0 && now.since(self.periods[0].began) > self.longest {
            self.periods.pop_front();
        }
    }

    fn length_of(&self, period: usize) -> Duration {
        self.periods[period + 1].began.since(self.periods[period].began)
    }

    /// The start of the ticks that the alarm judges.
    pub(super) fn alarm_start(&self) -> Start {
        Start(self.periods.len().saturating_sub(ALARM_TICKS + 1))
    }

    /// The latest start, from the alarm's back, at which the span is `enough`. Otherwise the oldest.
    pub(super) fn latest_start_with(&self, enough: impl Fn(Start) -> bool) -> Start {
        let Start(latest) = self.alarm_start();
        (0..=latest).rev().map(Start).find(|&start| enough(start)).unwrap_or(Start::OLDEST)
    }

    /// Forgets all that came before.
    pub(super) fn restart_at(&mut self, Start(first): Start) {
        self.periods.drain(..first);
    }

    pub(super) fn span(&self, Start(first): Start, totals: &Totals, now: Moment) -> Span {
        Span {
            seconds: now.since(self.periods[first].began).as_secs_f64(),
            totals: totals.since(&self.periods[first].totals_before),
            began_with_queue: self.periods[first].began_with_queue,
            ticks_with_queue: self
                .periods
                .range(first..)
                .map(|period| period.ticks_with_queue)
                .sum(),
        }
    }

    pub(super) fn tally(&self, Start(first): Start) -> Tally {
        let mut all: Tally = Tally::default();
        for period in self.periods.range(first..) {
            all.merge(&period.tally);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_of_any_length_is_covered_by_a_few_periods() {
        for window in [1, 5, 60, 3600] {
            let totals: Totals = Totals::default();
            let mut recent: Recent = Recent::new(Duration::from_secs(window), Moment(0));
            for second in 1..8000 {
                let now: Moment = Moment(0).plus(Duration::from_secs(second));
                recent.tick(&totals, false, now);
                let covered: u64 = recent.span(Start::OLDEST, &totals, now).seconds as u64;
                assert!(recent.periods.len() <= 12, "{window} s");
                assert!(covered <= window.max(3), "{covered} of {window} s");
                assert!(covered >= second.min(window * 5 / 6), "{covered} of {window} s");
            }
        }
    }
}
