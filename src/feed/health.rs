use super::connection::Feed;
use crate::counters::{Event, Totals};
use crate::sync::lock;

/// The state of the change feed.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FeedHealth {
    /// Whether this instance reads the feed in time, and so can confirm a "not found".
    pub caught_up: bool,
    /// The time since it last proved that it was caught up; `None` if it never has.
    pub lag_seconds: Option<f64>,
    /// Messages waiting behind the batch that is being sent.
    pub queued: u64,
    /// Announcements that returned an error.
    pub failed_announcements: u64,
    /// Gaps that made it clear its negative cache and rebuild its filter.
    pub resyncs: u64,
    /// Why the feed cannot be reached, while it cannot.
    pub error: Option<String>,
}

impl FeedHealth {
    pub(crate) fn of(feed: &Feed, totals: &Totals) -> Self {
        Self {
            caught_up: feed.reads_in_time(),
            lag_seconds: lock(&feed.caught_up_at).map(|at| at.elapsed().as_secs_f64()),
            queued: feed.outbox.len() as u64,
            failed_announcements: totals.events(Event::AnnounceFailed),
            resyncs: totals.events(Event::Resynced),
            error: lock(&feed.link.error).clone(),
        }
    }
}
