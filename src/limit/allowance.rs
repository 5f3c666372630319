//! The token bucket of `misses_per_second`.

use crate::clock::Moment;

/// It saves up one second's worth, and can be overdrawn by as much.
pub(super) struct Allowance {
    per_second: f64,
    left: f64,
    as_of: Moment,
}

impl Allowance {
    pub(super) fn new(per_second: f64) -> Self {
        Self { per_second, left: 0.0, as_of: Moment(0) }
    }

    fn left(&self, now: Moment) -> f64 {
        let earned: f64 = now.since(self.as_of).as_secs_f64() * self.per_second;
        (self.left + earned).min(self.per_second.max(1.0))
    }

    pub(super) fn has_one(&self, now: Moment) -> bool {
        self.left(now) >= 1.0
    }

    pub(super) fn spend(&mut self, now: Moment) {
        self.left = (self.left(now) - 1.0).max(-self.per_second);
        self.as_of = self.as_of.max(now);
    }

    /// The request found its record after all.
    pub(super) fn refund(&mut self) {
        self.left += 1.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at_ms;

    #[test]
    fn it_allows_its_rate_and_one_second_saved_up() {
        let mut allowance: Allowance = Allowance::new(20.0);
        let mut spent: u32 = 0;
        for millis in 0..10_010 {
            if allowance.has_one(at_ms(millis)) {
                allowance.spend(at_ms(millis));
                spent += 1;
            }
        }
        assert_eq!(spent, 220);
    }

    #[test]
    fn a_find_costs_nothing_and_an_overdraft_lasts_a_second() {
        let mut allowance: Allowance = Allowance::new(1.0);
        allowance.spend(at_ms(0));
        allowance.refund();
        assert!(allowance.has_one(at_ms(0)));
        for _ in 0..100 {
            allowance.spend(at_ms(0));
        }
        assert!(!allowance.has_one(at_ms(1999)) && allowance.has_one(at_ms(2000)));
    }
}
