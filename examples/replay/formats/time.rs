//! Times that are written as a number.

use jiff::{SignedDuration, Timestamp};

/// As seconds this is the year 5138, and as milliseconds 1973. So the size tells the unit.
const TOO_MANY_SECONDS: f64 = 1e11;

/// Takes seconds, milliseconds, microseconds or nanoseconds.
pub fn since_1970(number: f64) -> Option<Timestamp> {
    let as_seconds = [1.0, 1e3, 1e6, 1e9].map(|per_second| number / per_second);
    let seconds = as_seconds.into_iter().find(|&seconds| seconds < TOO_MANY_SECONDS)?;
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}
