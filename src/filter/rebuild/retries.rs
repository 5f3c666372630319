//! Exponential backoff for scans that give no usable filter.

use std::time::Duration;

use crate::clock::Moment;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// The longest wait of a keyspace that has no usable filter, while its source gives no key at all.
const LONGEST_WAIT_FOR_SOURCE: Duration = Duration::from_secs(10);
const REPEAT_WARNING_AFTER: Duration = Duration::from_secs(600);

/// Dropped when the filter becomes usable.
#[derive(Default)]
pub(super) struct Retries {
    /// Before jitter.
    last_wait: Duration,
    last_warning: Option<(Moment, String)>,
}

impl Retries {
    /// The wait after a scan that put load on storage, or that can do without haste.
    pub(super) fn wait(&mut self) -> Duration {
        self.double_up_to(LONGEST_WAIT)
    }

    /// The wait after a scan that got no key, as when the database is down or the table is not there
    /// yet. Such an attempt is cheap unless it is slow, so only a slow one lengthens the wait.
    pub(super) fn wait_for_source(&mut self, took: Duration) -> Duration {
        self.double_up_to(took.clamp(LONGEST_WAIT_FOR_SOURCE, LONGEST_WAIT))
    }

    /// The wait after an attempt that never asked storage.
    pub(super) fn shortest_wait(&mut self) -> Duration {
        self.double_up_to(FIRST_WAIT)
    }

    fn double_up_to(&mut self, longest: Duration) -> Duration {
        self.last_wait = (self.last_wait * 2).clamp(FIRST_WAIT, longest);
        // Jitter keeps a fleet from retrying in step.
        self.last_wait.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Whether to warn of an attempt that is repeated every few seconds.
    pub(super) fn should_warn(&mut self, error: &str, now: Moment) -> bool {
        if let Some((warned_at, warned_of)) = &self.last_warning
            && warned_of == error
            && now.since(*warned_at) < REPEAT_WARNING_AFTER
        {
            return false;
        }
        self.last_warning = Some((now, error.to_owned()));
        true
    }
}
