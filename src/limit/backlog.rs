//! The *backlog*: how much of storage's time the requests from the queue may take up.
//!
//! It is 250 ms, unless a miss takes longer than that even with few let in. Storage is then slow for
//! reasons of its own, and the backlog becomes twice the time of a miss. That is a *trial*: if misses
//! slow down as more are let in, storage was queuing after all, and the trial is undone. Without that,
//! a long flood would open the limit step by step.

use std::time::Duration;

use crate::clock::Moment;

const SHORTEST: Duration = Duration::from_millis(250);
/// With no ceiling nobody would wait, and so it would never be measured again.
const LONGEST: Duration = Duration::from_secs(5);
/// A trial lasts this long, and four misses more.
const TRIAL: Duration = Duration::from_secs(5);
/// After a failed trial there is none for a while. That doubles with each failure.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(120);
/// If a longer backlog has not emptied the queue in this time, it may have been wrong.
const REMEASURE_AFTER: Duration = Duration::from_secs(15);
const WINDOW: Duration = Duration::from_secs(1);
const WINDOW_MISSES: u32 = 3;
/// A mean that falls by more than this in one window is a queue in storage that is draining.
const DRAINING: Duration = Duration::from_millis(100);

/// The misses that held a place, over a second or more.
struct Window {
    began: Moment,
    took: Duration,
    misses: u32,
    mean_before: Duration,
    /// How many windows in a row were slow, and about as slow as the one before.
    level_in_a_row: u32,
}

impl Window {
    fn new(began: Moment) -> Self {
        Self {
            began,
            took: Duration::ZERO,
            misses: 0,
            mean_before: Duration::ZERO,
            level_in_a_row: 0,
        }
    }
}

pub(super) struct Backlog {
    /// What a miss is taken to cost storage when nothing queues.
    own_time: Duration,
    measured_at: Moment,
    window: Window,
    trial_ends: Moment,
    next_trial: Moment,
    rest: Duration,
}

impl Backlog {
    /// Begins with what a miss took before the limit was armed.
    pub(super) fn new(usual_miss: Duration, now: Moment) -> Self {
        let mut backlog: Self = Self {
            own_time: Duration::ZERO,
            measured_at: now,
            window: Window::new(now),
            trial_ends: now,
            next_trial: now,
            rest: Duration::ZERO,
        };
        backlog.begin_trial(usual_miss, now);
        backlog
    }

    pub(super) fn get(&self) -> Duration {
        (self.own_time * 2).clamp(SHORTEST, LONGEST)
    }

    /// A miss ended while nobody waited, so the backlog is long enough.
    pub(super) fn note_empty_queue(&mut self, now: Moment) {
        self.measured_at = now;
        self.window = Window::new(now);
    }

    /// A miss that held a place ended while others waited. Returns whether that begins a trial.
    pub(super) fn note_miss(
        &mut self,
        took: Duration,
        has_fewest_places: bool,
        now: Moment,
    ) -> bool {
        if now.since(self.measured_at) > REMEASURE_AFTER {
            self.own_time = Duration::ZERO;
            self.measured_at = now;
        }
        let slow: Duration = self.get().mul_f64(if has_fewest_places { 0.9 } else { 1.5 });
        let Some(mean) = self.add_to_window(took, slow, now) else { return false };
        let is_on_trial: bool = now < self.trial_ends && self.get() > SHORTEST;
        if is_on_trial && mean > self.own_time.mul_f64(1.5) {
            self.undo_trial(now);
            return false;
        }
        let is_trial_due: bool = self.window.level_in_a_row >= 2 && now >= self.next_trial;
        if is_trial_due {
            self.begin_trial(mean, now);
        }
        is_trial_due
    }

    /// Returns the window's mean if this miss ends it.
    fn add_to_window(&mut self, took: Duration, slow: Duration, now: Moment) -> Option<Duration> {
        let window: &mut Window = &mut self.window;
        window.took += took;
        window.misses += 1;
        if window.misses < WINDOW_MISSES || now.since(window.began) < WINDOW {
            return None;
        }
        let mean: Duration = window.took / window.misses;
        let before: Duration = window.mean_before;
        let is_level: bool = mean + DRAINING > before && mean < before.mul_f64(1.5);
        let is_slow: bool = mean > slow && before > slow;
        let level_in_a_row: u32 = if is_level && is_slow { window.level_in_a_row + 1 } else { 0 };
        *window = Window { mean_before: mean, level_in_a_row, ..Window::new(now) };
        Some(mean)
    }

    fn begin_trial(&mut self, own_time: Duration, now: Moment) {
        self.own_time = own_time;
        self.measured_at = now;
        self.trial_ends = now.plus(TRIAL + own_time * 4);
    }

    fn undo_trial(&mut self, now: Moment) {
        self.own_time = Duration::ZERO;
        self.rest = (self.rest * 2).clamp(FIRST_REST, LONGEST_REST);
        self.next_trial = now.plus(self.rest);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::clock::at_ms;

    /// Ten misses a second, with others waiting. Returns the backlog in milliseconds.
    fn run(backlog: &mut Backlog, millis: Range<u64>, took: impl Fn(u64) -> u64) -> u128 {
        for now in millis.step_by(100) {
            backlog.note_miss(Duration::from_millis(took(now)), true, at_ms(now));
        }
        backlog.get().as_millis()
    }

    fn after_quick_misses() -> Backlog {
        Backlog::new(Duration::from_millis(40), at_ms(0))
    }

    #[test]
    fn it_begins_at_twice_the_usual_miss_within_its_bounds() {
        for (usual, expected) in [(40, 250), (600, 1200), (9000, 5000)] {
            let backlog: Backlog = Backlog::new(Duration::from_millis(usual), at_ms(0));
            assert_eq!(backlog.get().as_millis(), expected);
        }
    }

    #[test]
    fn misses_that_stay_slow_lengthen_it() {
        assert_eq!(run(&mut after_quick_misses(), 0..5000, |_| 600), 1200);
    }

    #[test]
    fn a_queue_that_drains_in_storage_does_not() {
        assert_eq!(run(&mut after_quick_misses(), 0..8000, |now| 5000 - now / 2), 250);
    }

    #[test]
    fn a_trial_that_slows_misses_down_is_undone_and_not_repeated_at_once() {
        let mut backlog: Backlog = after_quick_misses();
        assert_eq!(run(&mut backlog, 0..4000, |_| 600), 1200);
        assert_eq!(run(&mut backlog, 4000..6000, |_| 1200), 250);
        assert_eq!(run(&mut backlog, 6000..14_000, |_| 600), 250);
        assert_eq!(run(&mut backlog, 14_000..17_000, |_| 600), 1200);
    }
}
