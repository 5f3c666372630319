//! A sum that forgets exponentially.

use std::time::Duration;

use crate::clock::Moment;

/// If values are added at a steady rate, the sum settles at what is added within `memory`.
#[derive(Clone, Copy, Debug)]
pub(super) struct FadingSum {
    memory: Duration,
    sum: f64,
    as_of: Moment,
}

impl FadingSum {
    pub(super) fn new(memory: Duration) -> Self {
        Self { memory, sum: 0.0, as_of: Moment(0) }
    }

    /// What is being added each second.
    pub(super) fn rate(&self, now: Moment) -> f64 {
        let memories: f64 = now.since(self.as_of).div_duration_f64(self.memory);
        self.sum * (-memories).exp() / self.memory.as_secs_f64()
    }

    pub(super) fn set_rate(&mut self, rate: f64, now: Moment) {
        self.sum = rate * self.memory.as_secs_f64();
        self.as_of = self.as_of.max(now);
    }

    pub(super) fn add(&mut self, value: f64, now: Moment) {
        self.set_rate(self.rate(now), now);
        self.sum += value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    #[test]
    fn the_rate_follows_what_is_added_and_then_fades() {
        let mut sum: FadingSum = FadingSum::new(Duration::from_millis(500));
        for millis in 0..5000 {
            sum.add(0.02, at_ms(millis));
        }
        assert!((sum.rate(at_ms(5000)) - 20.0).abs() < 0.1);
        assert!((sum.rate(at_ms(5500)) - 20.0 / std::f64::consts::E).abs() < 0.1);
    }
}
