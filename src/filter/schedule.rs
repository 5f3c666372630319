//! When a filter is rebuilt.

use std::time::{Duration, SystemTime};

use crate::error::ConfigError;

pub(super) const DAY: Duration = Duration::from_hours(24);

pub(super) struct Schedule {
    pub(super) default_max_age: Duration,
    next_after: Box<dyn Fn(SystemTime) -> Option<SystemTime> + Send + Sync>,
}

impl Schedule {
    pub(super) fn new(
        period: Duration,
        next_after: impl Fn(SystemTime) -> Option<SystemTime> + Send + Sync + 'static,
    ) -> Self {
        // Lets one rebuild fail for good, and the next take an hour.
        let default_max_age = period.saturating_mul(2).saturating_add(DAY / 24);
        Self { default_max_age, next_after: Box::new(next_after) }
    }

    pub(super) fn every(interval: Duration) -> Result<Self, ConfigError> {
        ConfigError::unless(!interval.is_zero(), "rebuild_every", "must be longer than zero")?;
        Ok(Self::new(interval, move |built| built.checked_add(interval)))
    }

    /// How long after `now` a filter that was built at `built` is due.
    pub(super) fn due_in(&self, built: SystemTime, now: SystemTime) -> Duration {
        let due = (self.next_after)(built);
        due.map_or(Duration::MAX, |due| due.duration_since(now).unwrap_or_default())
    }
}
