//! Tells an outage of Redis from the loss of one instance's link to it.
//!
//! The *pulse* is a heartbeat that all instances share: a key with a random value and a short TTL.
//! Every instance's reads prolong it, and set a new value if it has expired. So it keeps its value
//! for as long as any instance reaches Redis. A new value after a long wait means that none did.
//! Writers then stopped waiting too, and if one has died since, its queued announcements are lost.

use std::time::Duration;

use tokio::time::Instant;

/// What this instance's last successful read found.
#[derive(Clone, Default)]
pub(super) struct LastRead {
    pub(super) pulse: Option<String>,
    pub(super) replication_id: Option<String>,
    /// When this instance last prolonged the pulse.
    pub(super) prolonged: Option<Instant>,
    /// When the first attempt after that read began.
    pub(super) waiting_since: Option<Instant>,
}

/// The pulse must be gone by the time that a writer gives up.
pub(super) fn life(timeout: Duration) -> Duration {
    timeout * 9 / 10
}

impl LastRead {
    /// Most reads in a flood leave the pulse alone, so that Redis has nothing to replicate.
    pub(super) fn should_prolong(&self, timeout: Duration) -> bool {
        self.prolonged.is_none_or(|at| at.elapsed() >= timeout / 10)
    }

    /// Whether announcements may have been lost that no instance can tell from the stream alone:
    /// Redis answered nobody, or some instances wrote to a server that has since been replaced.
    pub(super) fn shows_outage(&self, now: &Self, member_id: &str, timeout: Duration) -> bool {
        // The pulse also lapses while every instance is stopped or paused, which loses nothing.
        let has_waited: bool =
            self.waiting_since.is_some_and(|since| since.elapsed() >= timeout * 3 / 4);
        let has_lapsed: bool = match &self.pulse {
            Some(_) => self.pulse != now.pulse,
            // On its first read, an instance knows only whether it set the pulse itself.
            None => now.pulse.as_ref().is_some_and(|pulse| pulse.starts_with(member_id)),
        };
        let is_other_server: bool = match (&self.replication_id, &now.replication_id) {
            (Some(before), Some(now)) => before != now,
            _ => false,
        };
        (has_waited && has_lapsed) || is_other_server
    }
}
