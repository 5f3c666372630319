//! A rebuild at the same local time each day.

use std::time::SystemTime;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::schedule::{DAY, Schedule};
use crate::error::ConfigError;

pub(super) fn daily(time: &str, zone: &str) -> Result<Schedule, ConfigError> {
    let invalid = |error| ConfigError::new("rebuild_daily_at", error);
    let time: Time = time.parse().map_err(invalid)?;
    let zone = TimeZone::get(zone).map_err(invalid)?;
    Ok(Schedule::new(DAY, move |built: SystemTime| {
        let built = Timestamp::try_from(built).ok()?;
        let days = zone.to_datetime(built).date().series(Span::new().days(1));
        let mut times = days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
        times.find(|&time| time > built)?.try_into().ok()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(time: &str, zone: &str, built: &str) -> String {
        let built = built.parse::<Timestamp>().unwrap();
        let at = SystemTime::try_from(built).unwrap();
        let wait = daily(time, zone).unwrap().due_in(at, at);
        (built + wait).to_string()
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
