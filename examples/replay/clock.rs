//! Moves tokio's paused clock as the log's timestamps move.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::entry::Entry;

/// Servers may stamp a request when it starts and log it when it ends, so lines come a little late.
const LATE_LINE: SignedDuration = SignedDuration::from_mins(5);

/// The most that `--ttl` may be.
pub const LONGEST_TTL: Duration = Duration::from_hours(24);
/// No entry outlives this, so a gap of years need not be waited out.
const LONGEST_STEP: Duration = LONGEST_TTL.saturating_mul(2);

#[derive(Default)]
pub struct LogClock {
    latest: Option<Timestamp>,
    /// How far tokio's clock is behind.
    owed: Duration,
    /// How often time went back and stayed there.
    pub restarts: u64,
}

impl LogClock {
    pub fn read(&mut self, time: Timestamp, upcoming: &VecDeque<Entry>) {
        let latest = *self.latest.get_or_insert(time);
        let step = time.duration_since(latest);
        let step = if step.is_positive() {
            step.unsigned_abs()
        } else if step < -LATE_LINE && stays_behind(latest, upcoming) {
            // Joined files, or a wrong date. Were the clock to stand still until the log caught up,
            // nothing would expire and the negative cache would look better than it is.
            self.restarts += 1;
            LONGEST_STEP
        } else {
            return;
        };
        self.latest = Some(time);
        self.owed = (self.owed + step).min(LONGEST_STEP);
    }

    pub async fn catch_up(&mut self) {
        if !self.owed.is_zero() {
            tokio::time::advance(mem::take(&mut self.owed)).await;
            // The keyspaces' own timers run before the next request does.
            tokio::task::yield_now().await;
        }
    }
}

/// Tells another log from a few long requests, such as downloads, whose lines bear their start times.
/// After those the log is soon back at `latest`, and none of them ends in "not found".
fn stays_behind(latest: Timestamp, upcoming: &VecDeque<Entry>) -> bool {
    let is_behind = |entry: &&Entry| entry.time.duration_since(latest) < -LATE_LINE;
    let mut behind = upcoming.iter().take_while(is_behind);
    !upcoming.is_empty()
        && (behind.clone().count() == upcoming.len() || behind.any(Entry::was_missing))
}
