//! When a filter is rebuilt.

use std::time::{Duration, SystemTime};

use crate::error::ConfigError;

pub(super) const DAY: Duration = Duration::from_hours(24);

pub(super) struct Schedule {
    pub(super) default_max_age: Duration,
    /// When a filter that was built at the given time is due, if ever.
    next_after: Box<dyn Fn(SystemTime) -> Option<SystemTime> + Send + Sync>,
}

impl Schedule {
    pub(super) fn new(
        period: Duration,
        next_after: impl Fn(SystemTime) -> Option<SystemTime> + Send + Sync + 'static,
    ) -> Self {
        // One rebuild may fail altogether, and the next may take an hour.
        let default_max_age = period.saturating_mul(2).saturating_add(DAY / 24);
        Self { default_max_age, next_after: Box::new(next_after) }
    }

    pub(super) fn every(interval: Duration) -> Result<Self, ConfigError> {
        ConfigError::unless(!interval.is_zero(), "rebuild_every", "must be longer than zero")?;
        Ok(Self::new(interval, move |built| built.checked_add(interval)))
    }

    /// How long after `now` a filter that was built at `built` is due.
    pub(super) fn due_in(&self, built: SystemTime, now: SystemTime) -> Duration {
        match (self.next_after)(built) {
            Some(due) => due.duration_since(now).unwrap_or_default(),
            None => Duration::MAX,
        }
    }
}
