//! What the report says of the confirm query.

use std::collections::BTreeMap;

use super::state::ConfirmState;
use crate::clock::Moment;
use crate::counters::{Counter, Event, Totals, share};
use crate::outcome::{PassReason, WaitKind};
use crate::sync::lock;

/// The state of the confirm query. Counts are since the start.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ConfirmHealth {
    /// False if the last call failed, or the query is not trusted. Lookups of missing keys then go
    /// to the miss limit.
    pub available: bool,
    /// False if the query returned no key when it was last asked for those known to exist, and while
    /// any route has paused its rejections after a disagreement.
    pub trusted: bool,
    /// The route whose disagreement began the present pause, if there is one and the route has a name.
    pub paused_route: Option<String>,
    /// Calls of the query.
    pub queries: u64,
    /// Keys in those calls.
    pub keys: u64,
    /// The mean number of keys in a call, within the sliding window.
    pub keys_per_query: f64,
    /// Keys that looked missing and that the query found.
    pub learned: u64,
    /// Calls that returned an error, panicked or took longer than `max_wait`.
    pub failures: u64,
    /// Why the last of those failed. It may quote a key.
    pub last_error: Option<String>,
    /// Requests that are waiting for the query now.
    pub waiting: u64,
    /// The mean time that a request waited for an answer or a timeout, within the sliding window.
    pub mean_wait_seconds: f64,
    /// Requests that looked missing, and were sent to the inner service in place of the query.
    pub checked: u64,
    /// Requests that would have been rejected but for shadow mode.
    pub shadowed: u64,
    /// Keys that the handler had just found, and that the query left out. One alone may be a deleted
    /// row that a cache or a replica still had.
    pub disagreements: u64,
    /// Those that came within 10 minutes of another. Records like them may have been rejected.
    pub wrong_rejections: u64,
    /// Requests that were passed on because the guard was unsure. Reasons with none are left out.
    pub passed: BTreeMap<PassReason, u64>,
}

impl ConfirmHealth {
    pub(crate) fn of(
        confirm: &ConfirmState,
        now: Moment,
        totals: &Totals,
        window: &Totals,
    ) -> Self {
        let mut paused_route: Option<String> = None;
        if confirm.agreement.is_any_route_paused(now) {
            paused_route = confirm.agreement.last_route().map(|route| route.to_string());
        }
        Self {
            available: confirm.readiness(now).is_ok(),
            trusted: confirm.is_trusted(now),
            paused_route,
            queries: totals.events(Event::ConfirmQuery),
            keys: totals.events(Event::ConfirmKey),
            keys_per_query: share(
                window.events(Event::ConfirmKey),
                window.events(Event::ConfirmQuery),
            ),
            learned: totals.events(Event::Learned),
            failures: totals.events(Event::ConfirmFailed),
            last_error: lock(&confirm.last_error).clone(),
            waiting: confirm.queue.len() as u64,
            mean_wait_seconds: window.mean_wait_seconds(WaitKind::Confirm),
            checked: totals.events(Event::Checked),
            shadowed: totals.events(Event::Shadowed),
            disagreements: totals.events(Event::Disagreed),
            wrong_rejections: totals.events(Event::WrongRejection),
            passed: totals.by_reason(PassReason::ALL, Counter::FilterPassed),
        }
    }
}
