//! The rules for the state of the alarm.

use super::counts::Counts;
use super::diagnosis::Guards;
use super::recent::ALARM_TICKS;
use super::span::Span;
use crate::counters::share;
use crate::error::ConfigError;
use crate::outcome::AlarmState;

/// A state ends at this share of the level at which it began, so that the alarm does not flap.
const CLEARS_AT: f64 = 0.75;
/// The share of misses that the guards must answer for a flood to count as absorbed.
const ABSORBING: f64 = 0.5;
/// The share of requests that must fail for the state `Failing`, and the requests needed to judge it.
const FAILING: f64 = 0.75;
pub(super) const REQUESTS_TO_JUDGE_FAILURE: u64 = 10;

/// When a keyspace warns that a flood of misses reaches storage.
///
/// Once a second, the keyspace looks at the last 3 seconds. It raises the alarm if at least 75 misses
/// reached storage in them, and those were at least a fifth of all lookups. It logs each change of
/// [state](AlarmState) once, with advice.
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
    /// Raised when the share of lookups that reach storage and find nothing reaches `threshold`.
    pub fn at(threshold: f64) -> Self {
        Self { threshold, clear_below: threshold * CLEARS_AT, min_lookups: 75 }
    }

    /// A raised alarm stays raised until that share is below this. The default is three quarters of
    /// the threshold.
    pub fn clear_below(self, clear_below: f64) -> Self {
        Self { clear_below, ..self }
    }

    /// The lookups of missing keys that 3 seconds must hold to count as a flood. Three quarters as many
    /// keep the alarm raised. The default is 75, which is 25 a second.
    pub fn min_lookups(self, min_lookups: u64) -> Self {
        Self { min_lookups, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let is_valid: bool = self.threshold > 0.0 && self.threshold <= 1.0;
        ConfigError::unless(is_valid, "alarm", "the threshold must be above 0 and at most 1")?;
        let is_valid: bool = self.clear_below > 0.0 && self.clear_below <= self.threshold;
        let problem: &str = "`clear_below` must be above 0 and at most the threshold";
        ConfigError::unless(is_valid, "alarm", problem)
    }

    /// `latest` is the last 3 seconds. `for_failures` goes further back if those hold too few requests.
    pub(super) fn next_state(
        &self,
        before: AlarmState,
        guards: Guards,
        latest: &Span,
        for_failures: &Span,
    ) -> AlarmState {
        if is_failing(for_failures, before == AlarmState::Failing) {
            AlarmState::Failing
        } else if self.is_storage_hit(guards, latest, before == AlarmState::StorageHit) {
            AlarmState::StorageHit
        } else if is_limiting(latest, before == AlarmState::Limiting) {
            AlarmState::Limiting
        } else if self.is_absorbing(guards, latest, before == AlarmState::Absorbing) {
            AlarmState::Absorbing
        } else {
            AlarmState::Quiet
        }
    }

    fn is_storage_hit(&self, guards: Guards, span: &Span, is_raised: bool) -> bool {
        let mut misses: u64 = span.counts().empty_hits + span.declined();
        if guards.confirm_takes_one_key {
            misses += span.calls_for_rejections();
        }
        self.is_flood(misses, span, is_raised)
    }

    fn is_absorbing(&self, guards: Guards, span: &Span, is_raised: bool) -> bool {
        if guards.confirm_takes_one_key {
            return false;
        }
        let counts: Counts = span.counts();
        share(counts.answered_by_guards(), counts.missing()) >= level(ABSORBING, is_raised)
            && self.is_flood(counts.missing(), span, is_raised)
    }

    fn is_flood(&self, misses: u64, span: &Span, is_raised: bool) -> bool {
        // Ticks come late on a stalled runtime, and a trickle must not add up to a flood meanwhile.
        let stretch: f64 = (span.seconds.floor() / ALARM_TICKS as f64).max(1.0);
        let min_misses: f64 = level(self.min_lookups as f64, is_raised) * stretch;
        let min_share: f64 = if is_raised { self.clear_below } else { self.threshold };
        let lookups: u64 = span.counts().lookups() + span.declined();
        misses as f64 >= min_misses && share(misses, lookups) >= min_share
    }
}

fn level(to_raise: f64, is_raised: bool) -> f64 {
    if is_raised { to_raise * CLEARS_AT } else { to_raise }
}

fn is_failing(span: &Span, is_raised: bool) -> bool {
    span.passed_on() >= REQUESTS_TO_JUDGE_FAILURE
        && span.failed_share() >= level(FAILING, is_raised)
}

/// A queue that is gone by the next tick is no news.
fn is_limiting(span: &Span, is_raised: bool) -> bool {
    let min_ticks: u64 = if is_raised { 1 } else { 2 };
    span.counts().refused > 0 || span.ticks_with_queue >= min_ticks
}
