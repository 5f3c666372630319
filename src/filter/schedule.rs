//! When a filter is rebuilt.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use crate::error::ConfigError;

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    Every(Duration),
    Daily(Time, TimeZone),
    OnDemand,
}

impl Schedule {
    pub(super) fn every(interval: Duration) -> Result<Self, ConfigError> {
        ConfigError::unless(!interval.is_zero(), "rebuild_every", "must be longer than zero")?;
        Ok(Self::Every(interval))
    }

    pub(super) fn daily(time: &str, zone: &str) -> Result<Self, ConfigError> {
        let invalid = |error| ConfigError::new("rebuild_daily_at", error);
        Ok(Self::Daily(time.parse().map_err(invalid)?, TimeZone::get(zone).map_err(invalid)?))
    }

    /// Lets one rebuild fail for good, and the next take an hour.
    pub(super) fn default_max_age(&self) -> Duration {
        let period = if let Self::Every(interval) = self { *interval } else { DAY };
        period.saturating_mul(2).saturating_add(DAY / 24)
    }

    /// How long after `now` a filter that was built at `built` is due.
    pub(crate) fn due_in(&self, built: SystemTime, now: SystemTime) -> Option<Duration> {
        let due = match self {
            Self::Every(interval) => built.checked_add(*interval)?,
            Self::Daily(time, zone) => {
                let built = Timestamp::try_from(built).ok()?;
                let days = zone.to_datetime(built).date().series(jiff::Span::new().days(1));
                let mut times =
                    days.filter_map(|day| zone.to_timestamp(day.to_datetime(*time)).ok());
                times.find(|&time| time > built)?.try_into().ok()?
            }
            Self::OnDemand => return None,
        };
        Some(due.duration_since(now).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(time: &str, zone: &str, built: &str) -> String {
        let built = built.parse::<Timestamp>().unwrap();
        let at = SystemTime::try_from(built).unwrap();
        let wait = Schedule::daily(time, zone).unwrap().due_in(at, at);
        (built + wait.unwrap()).to_string()
    }

    #[test]
    fn a_daily_rebuild_keeps_its_local_time_when_the_clocks_change() {
        assert_eq!(next("04:00", "Europe/Berlin", "2026-03-28T02:59:00Z"), "2026-03-28T03:00:00Z");
        assert_eq!(next("04:00", "Europe/Berlin", "2026-03-28T03:00:00Z"), "2026-03-29T02:00:00Z");
        assert_eq!(next("04:00", "Europe/Berlin", "2026-10-24T02:00:00Z"), "2026-10-25T03:00:00Z");
    }

    #[test]
    fn a_time_that_is_skipped_or_repeated_runs_once_that_day() {
        assert_eq!(next("02:30", "Europe/Berlin", "2026-03-28T01:30:00Z"), "2026-03-29T01:30:00Z");
        assert_eq!(next("02:30", "Europe/Berlin", "2026-10-25T00:30:00Z"), "2026-10-26T01:30:00Z");
    }
}
