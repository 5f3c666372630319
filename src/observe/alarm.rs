use super::counts::Counts;
use crate::counters::share;
use crate::error::ConfigError;
use crate::outcome::AlarmState;

/// The share of a level at which what it raised is cleared, so that the alarm does not flap.
const CLEARS_AT: f64 = 0.75;

/// When a keyspace warns that too many lookups reach storage and find nothing.
///
/// Once a second, the keyspace compares its [`empty_hit_ratio`](Counts::empty_hit_ratio) in the
/// [sliding window](crate::KeyspaceBuilder::window) with a threshold. When the alarm is raised, it logs
/// one warning with advice. So it does while the window holds a request that the miss limit refused.
///
/// ```
/// # use tower_miss_guard::{Alarm, AlarmState, BoxError, Keyspace};
/// # async fn watch() -> Result<(), BoxError> {
/// let users = Keyspace::<i64>::builder("users").alarm(Alarm::at(0.05)).start()?;
/// users.alarm().wait_for(|state| *state == AlarmState::StorageHit).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Alarm {
    threshold: f64,
    clear_below: f64,
    min_lookups: u64,
}

impl Default for Alarm {
    /// A threshold of 0.2.
    fn default() -> Self {
        Self::at(0.2)
    }
}

impl Alarm {
    /// Raised when the empty-hit ratio reaches `threshold`.
    pub fn at(threshold: f64) -> Self {
        Self { threshold, clear_below: threshold * CLEARS_AT, min_lookups: 100 }
    }

    /// A raised alarm stays raised until the ratio is below this. The default is three quarters of
    /// the threshold.
    pub fn clear_below(self, clear_below: f64) -> Self {
        Self { clear_below, ..self }
    }

    /// The lookups that the window must hold to raise the alarm; half as many keep it raised. The
    /// default is 100.
    pub fn min_lookups(self, min_lookups: u64) -> Self {
        Self { min_lookups, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let valid = self.threshold > 0.0 && self.threshold <= 1.0;
        ConfigError::unless(valid, "alarm", "the threshold must be above 0 and at most 1")?;
        let valid = self.clear_below > 0.0 && self.clear_below <= self.threshold;
        ConfigError::unless(
            valid,
            "alarm",
            "`clear_below` must be above 0 and at most the threshold",
        )
    }

    pub(crate) fn next_state(&self, before: AlarmState, window: &Counts) -> AlarmState {
        let over = |ratio: f64, raised: bool| {
            if raised {
                ratio >= self.clear_below && window.lookups() >= self.min_lookups / 2
            } else {
                ratio >= self.threshold && window.lookups() >= self.min_lookups
            }
        };
        let mostly_absorbed = if before == AlarmState::Absorbing { 0.5 * CLEARS_AT } else { 0.5 };
        if over(window.empty_hit_ratio, before == AlarmState::StorageHit) {
            AlarmState::StorageHit
        } else if window.refused > 0 {
            AlarmState::Limiting
        } else if window.absorbed_share >= mostly_absorbed
            && over(share(window.missing(), window.lookups()), before != AlarmState::Quiet)
        {
            AlarmState::Absorbing
        } else {
            AlarmState::Quiet
        }
    }
}
