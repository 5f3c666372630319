//! The *backlog*: how much of storage's time the requests from the queue may take up.
//!
//! It is 250 ms, unless misses take longer than that however few are let in. Storage is then slow for
//! reasons of its own, and the backlog becomes twice the time of a miss. That is a *trial*, which passes
//! if it empties the queue. If misses slow down instead, storage was queuing after all, and the trial is
//! undone. Without that, a long flood would open the limit step by step.

use std::time::Duration;

use super::places::FEWEST;
use crate::clock::Moment;

const SHORTEST: Duration = Duration::from_millis(250);
/// With no ceiling nobody would wait, and so it would never be measured again.
const LONGEST: Duration = Duration::from_secs(30);
/// The first trial lasts at least this long, and four misses more.
const FIRST_TRIAL: Duration = Duration::from_secs(5);
/// After a failed trial there is none for a while. That doubles with each failure.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(120);
/// A longer backlog is undone if it has not emptied the queue in this time, and four misses more.
const TIME_TO_EMPTY_QUEUE: Duration = Duration::from_secs(15);
/// A quicker miss is left out of the mean, since it says nothing of those that fill the places.
const QUICK_MISS: Duration = Duration::from_millis(15);
const WINDOW: Duration = Duration::from_secs(1);
const WINDOW_MISSES: u32 = 3;
/// A mean that falls by more than this in one window is a queue in storage that is draining.
const DRAINING: Duration = Duration::from_millis(100);

/// The state of the limit when a miss ends.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// The places that have been earned, which may be under the fewest that there are.
    pub(super) places: f64,
    /// Requests a second that need a place.
    pub(super) demand: f64,
}

/// The misses that held a place, over a second or more.
struct Window {
    began: Moment,
    took: Duration,
    quickest: Duration,
    misses: u32,
}

/// What a window came to.
#[derive(Clone, Copy, Default)]
struct Sample {
    mean: Duration,
    /// A queue in storage delays every miss, so one that is far quicker than the mean rules it out.
    rules_out_queue: bool,
    misses_per_second: f64,
    places: f64,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The backlog is a guess from the misses before the limit was armed. At the start of a process
    /// those are the quickest, so undoing this costs no rest.
    FirstTrial,
    Trial,
    Settled,
    /// No trial may begin. That ends early if the demand falls to half, since the flood is then over.
    Resting {
        until: Moment,
        demand: f64,
    },
}

pub(super) struct Backlog {
    /// What a miss is taken to cost storage when nothing queues.
    own_time: Duration,
    /// When the queue was last empty, or the trial began.
    queued_since: Moment,
    armed_at: Moment,
    window: Window,
    /// The last three windows, the latest last.
    samples: [Sample; 3],
    phase: Phase,
    rest: Duration,
}

impl Window {
    fn new(began: Moment) -> Self {
        Self { began, took: Duration::ZERO, quickest: Duration::MAX, misses: 0 }
    }

    /// Returns the sample if this miss ends the window.
    fn add(&mut self, took: Duration, places: f64, now: Moment) -> Option<Sample> {
        self.took += took;
        self.quickest = self.quickest.min(took);
        self.misses += 1;
        let length: Duration = now.since(self.began);
        if self.misses < WINDOW_MISSES || length < WINDOW {
            return None;
        }
        let misses_per_second: f64 = f64::from(self.misses) / length.as_secs_f64();
        let mean: Duration = self.took / self.misses;
        let sample: Sample =
            Sample { mean, rules_out_queue: self.quickest < mean / 4, misses_per_second, places };
        *self = Self::new(now);
        Some(sample)
    }
}

impl Backlog {
    /// Begins with what a miss took before the limit was armed.
    pub(super) fn new(usual_miss: Duration, now: Moment) -> Self {
        Self {
            own_time: usual_miss,
            queued_since: now,
            armed_at: now,
            window: Window::new(now),
            samples: Default::default(),
            phase: Phase::FirstTrial,
            rest: Duration::ZERO,
        }
    }

    pub(super) fn get(&self) -> Duration {
        (self.own_time * 2).clamp(SHORTEST, LONGEST)
    }

    /// A miss ended while nobody waited, so the backlog is long enough.
    pub(super) fn note_empty_queue(&mut self, now: Moment) {
        let has_passed: bool = match self.phase {
            Phase::Trial => true,
            // The queue may not have begun yet.
            Phase::FirstTrial => now.since(self.armed_at) > FIRST_TRIAL + self.own_time * 4,
            Phase::Settled | Phase::Resting { .. } => false,
        };
        if has_passed {
            self.phase = Phase::Settled;
        }
        self.queued_since = now;
        self.window = Window::new(now);
        self.samples = Default::default();
    }

    /// A miss that held a place ended while others waited. Returns whether that begins a trial.
    pub(super) fn note_miss(&mut self, took: Duration, load: Load, now: Moment) -> bool {
        if took < QUICK_MISS {
            return false;
        }
        let Some(sample) = self.window.add(took, load.places, now) else { return false };
        self.samples.rotate_left(1);
        self.samples[2] = sample;
        // A job that catches up can fill storage for a while, but then the queue shrinks.
        let is_catching_up: bool = sample.misses_per_second > load.demand * 1.15;
        if self.has_failed(sample, now) && !is_catching_up {
            self.undo(load, now);
            return false;
        }
        let begins_trial: bool = !self.is_resting(load, now) && self.is_slow_by_itself();
        if begins_trial {
            self.own_time = sample.mean;
            self.queued_since = now;
            self.phase = Phase::Trial;
        }
        begins_trial
    }

    fn is_resting(&self, load: Load, now: Moment) -> bool {
        let Phase::Resting { until, demand } = self.phase else { return false };
        now < until && load.demand > demand / 2.0
    }

    fn has_failed(&self, sample: Sample, now: Moment) -> bool {
        let is_on_trial: bool = matches!(self.phase, Phase::FirstTrial | Phase::Trial);
        let has_slowed: bool =
            is_on_trial && !sample.rules_out_queue && sample.mean > self.own_time.mul_f64(1.5);
        let is_overdue: bool =
            now.since(self.queued_since) > TIME_TO_EMPTY_QUEUE + self.own_time * 4;
        self.get() > SHORTEST && (has_slowed || is_overdue)
    }

    /// Misses have been slow for three windows, with no queue in storage, or without becoming quicker as
    /// fewer were let in.
    fn is_slow_by_itself(&self) -> bool {
        if self.samples.iter().all(|sample| sample.rules_out_queue && sample.mean > self.get()) {
            return true;
        }
        let [first, _, last] = self.samples;
        // The more the places have fallen, the less likely it is that they make misses slow.
        let factor: f64 = if last.places <= FEWEST {
            0.9
        } else if last.places < first.places * 0.8 {
            1.1
        } else {
            1.5
        };
        let slow: Duration = self.get().mul_f64(factor);
        let is_level = |pair: &[Sample]| {
            pair[1].mean + DRAINING > pair[0].mean && pair[1].mean < pair[0].mean.mul_f64(1.5)
        };
        self.samples.iter().all(|sample| sample.mean > slow)
            && self.samples.windows(2).all(is_level)
    }

    fn undo(&mut self, load: Load, now: Moment) {
        self.own_time = Duration::ZERO;
        self.samples = Default::default();
        if matches!(self.phase, Phase::FirstTrial) {
            self.phase = Phase::Settled;
            return;
        }
        self.rest = (self.rest * 2).clamp(FIRST_REST, LONGEST_REST);
        self.phase = Phase::Resting { until: now.plus(self.rest), demand: load.demand };
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::clock::at_ms;

    /// More is asked for than the ten misses a second that are answered.
    const FLOOD: Load = Load { places: 2.0, demand: 100.0 };

    /// Ten misses a second, with others waiting. Returns the backlog in milliseconds.
    fn run(
        backlog: &mut Backlog,
        millis: Range<u64>,
        load: Load,
        took: impl Fn(u64) -> u64,
    ) -> u128 {
        for now in millis.step_by(100) {
            backlog.note_miss(Duration::from_millis(took(now)), load, at_ms(now));
        }
        backlog.get().as_millis()
    }

    fn after_misses_of(millis: u64) -> Backlog {
        Backlog::new(Duration::from_millis(millis), at_ms(0))
    }

    fn on_trial() -> Backlog {
        let mut backlog: Backlog = after_misses_of(40);
        assert_eq!(run(&mut backlog, 0..3100, FLOOD, |_| 600), 1200);
        backlog
    }

    #[test]
    fn it_begins_at_twice_the_usual_miss_within_its_bounds() {
        for (usual, expected) in [(40, 250), (600, 1200), (90_000, 30_000)] {
            assert_eq!(after_misses_of(usual).get().as_millis(), expected);
        }
    }

    #[test]
    fn a_queue_that_drains_in_storage_does_not_lengthen_it() {
        assert_eq!(run(&mut after_misses_of(40), 0..8000, FLOOD, |now| 5000 - now / 2), 250);
    }

    #[test]
    fn widely_spread_misses_lengthen_it_although_their_mean_is_not_level() {
        let took = |now: u64| if now.is_multiple_of(500) { 50 } else { 2000 - now / 2 };
        assert!(run(&mut after_misses_of(40), 0..3100, FLOOD, took) > 1000);
    }

    #[test]
    fn quick_misses_among_the_slow_do_not_shorten_it() {
        let took = |now: u64| if now.is_multiple_of(200) { 800 } else { 2 };
        assert_eq!(run(&mut after_misses_of(2), 0..4000, FLOOD, took), 1600);
    }

    #[test]
    fn misses_a_little_over_it_lengthen_it_only_if_the_places_are_falling() {
        for (fall, expected) in [(0.0, 250), (1.0, 640)] {
            let mut backlog: Backlog = after_misses_of(40);
            for step in 0..35 {
                let load: Load = Load { places: 60.0 - fall * step as f64, ..FLOOD };
                backlog.note_miss(Duration::from_millis(320), load, at_ms(step * 100));
            }
            assert_eq!(backlog.get().as_millis(), expected);
        }
    }

    #[test]
    fn a_trial_that_slows_misses_down_is_undone_and_not_repeated_at_once() {
        let mut backlog: Backlog = on_trial();
        assert_eq!(run(&mut backlog, 3100..5000, FLOOD, |_| 1200), 250);
        assert_eq!(run(&mut backlog, 5000..14_000, FLOOD, |_| 600), 250);
        assert_eq!(run(&mut backlog, 14_000..15_100, FLOOD, |_| 600), 1200);
    }

    #[test]
    fn the_rest_ends_when_the_flood_does() {
        let mut backlog: Backlog = on_trial();
        run(&mut backlog, 3100..4100, FLOOD, |_| 1200);
        assert_eq!(run(&mut backlog, 4100..7100, Load { demand: 20.0, ..FLOOD }, |_| 600), 1200);
    }

    #[test]
    fn a_trial_stands_while_the_queue_shrinks_and_after_it_has_emptied() {
        let mut backlog: Backlog = on_trial();
        assert_eq!(run(&mut backlog, 3100..6000, Load { demand: 8.0, ..FLOOD }, |_| 1000), 1200);
        backlog.note_empty_queue(at_ms(6000));
        assert_eq!(run(&mut backlog, 6000..9000, FLOOD, |_| 1000), 1200);
    }

    #[test]
    fn a_longer_backlog_that_never_empties_the_queue_is_undone() {
        let mut backlog: Backlog = on_trial();
        assert_eq!(run(&mut backlog, 3100..20_000, FLOOD, |_| 600), 1200);
        assert_eq!(run(&mut backlog, 20_000..22_000, FLOOD, |_| 600), 250);
    }

    #[test]
    fn a_first_guess_that_was_too_low_costs_no_rest() {
        assert_eq!(run(&mut after_misses_of(230), 0..4100, FLOOD, |_| 600), 1200);
    }
}
