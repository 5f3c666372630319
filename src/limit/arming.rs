//! Whether misses keep storage busy. The limit is *armed* while they do, and only then has a queue.

use std::time::Duration;

use super::fading::FadingSum;
use crate::clock::Moment;

pub(super) const ARMED_FOR: Duration = Duration::from_secs(10);
/// The usual time of a miss follows the misses of about this long.
const USUAL_MEMORY: Duration = Duration::from_secs(30);

pub(super) struct Arming {
    /// The seconds that misses take. Its rate is the number of storage's workers that they occupy.
    miss_time: FadingSum,
    armed_until: Moment,
    /// What a miss takes while the limit is not armed, and so without a flood's queuing.
    usual_miss: Duration,
    misses: u32,
    last_miss: Moment,
}

impl Arming {
    pub(super) fn new() -> Self {
        Self {
            miss_time: FadingSum::new(Duration::from_secs(1)),
            armed_until: Moment(0),
            usual_miss: Duration::ZERO,
            misses: 0,
            last_miss: Moment(0),
        }
    }

    pub(super) fn is_armed(&self, now: Moment) -> bool {
        now < self.armed_until
    }

    pub(super) fn armed_until(&self) -> Moment {
        self.armed_until
    }

    pub(super) fn usual_miss(&self) -> Duration {
        self.usual_miss
    }

    /// The handler took this long to miss.
    pub(super) fn note_miss(&mut self, took: Duration, now: Moment) {
        self.add_load(took, now);
        self.misses = self.misses.saturating_add(1);
        if self.misses == 1 || !self.is_armed(now) {
            let by_age: f64 = now.since(self.last_miss).div_duration_f64(USUAL_MEMORY).min(0.1);
            let weight: f64 = by_age.max(1.0 / f64::from(self.misses));
            self.usual_miss = self.usual_miss.mul_f64(1.0 - weight) + took.mul_f64(weight);
        }
        self.last_miss = now;
    }

    /// A rejection counts as a usual miss, so that the limit is ready if the confirm query fails.
    pub(super) fn note_rejection(&mut self, now: Moment) {
        self.add_load(self.usual_miss, now);
    }

    /// A queue is evidence too: while it holds a flood back, few misses reach storage.
    pub(super) fn note_queue(&mut self, now: Moment) {
        if self.is_armed(now) {
            self.armed_until = now.plus(ARMED_FOR);
        }
    }

    fn add_load(&mut self, took: Duration, now: Moment) {
        self.miss_time.add(took.as_secs_f64(), now);
        if self.miss_time.rate(now) >= 1.0 {
            self.armed_until = now.plus(ARMED_FOR);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    const MISS: Duration = Duration::from_millis(40);

    fn after_misses_every(gap: usize) -> Arming {
        let mut arming: Arming = Arming::new();
        for millis in (0..5000).step_by(gap) {
            arming.note_miss(MISS, at_ms(millis));
        }
        arming
    }

    #[test]
    fn misses_arm_it_only_if_they_occupy_a_worker() {
        assert!(!after_misses_every(50).is_armed(at_ms(5000)));
        assert!(after_misses_every(30).is_armed(at_ms(5000)));
    }

    #[test]
    fn it_stays_armed_for_ten_seconds_or_while_there_is_a_queue() {
        let mut arming: Arming = after_misses_every(30);
        assert!(arming.is_armed(at_ms(14_900)) && !arming.is_armed(at_ms(15_000)));
        arming.note_queue(at_ms(14_000));
        assert!(arming.is_armed(at_ms(23_000)));
        arming.note_queue(at_ms(25_000));
        assert!(!arming.is_armed(at_ms(25_000)));
    }

    #[test]
    fn a_rejection_counts_as_a_miss_from_before_the_flood() {
        let mut arming: Arming = after_misses_every(1000);
        for _ in 0..26 {
            arming.note_rejection(at_ms(19_000));
        }
        assert!(arming.is_armed(at_ms(19_000)));
        arming.note_miss(Duration::from_secs(3), at_ms(20_000));
        assert_eq!(arming.usual_miss().as_millis(), MISS.as_millis());
    }
}
