//! What a keyspace has seen, and the state that it is in.

use super::state::KeyspaceState;
use crate::confirm::health::ConfirmHealth;
use crate::counters::Totals;
use crate::feed::health::FeedHealth;
use crate::filter::health::FilterHealth;
use crate::limit::health::LimitHealth;
use crate::negative::health::CacheHealth;
use crate::observe::counts::Counts;
use crate::observe::missing::MissingKeys;
use crate::outcome::{AlarmState, Mode};

/// The result of [`Keyspace::report`](crate::Keyspace::report). Feature `serde` makes it
/// serialisable. It holds keys that clients sent, and their addresses, so do not publish it.
///
/// ```
/// # fn print(users: tower_miss_guard::Keyspace<i64>) {
/// let report = users.report();
/// println!("{} empty hits: {}", report.window.empty_hits, report.missing.advice);
/// # }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The keyspace's name.
    pub keyspace: String,
    /// Its mode.
    pub mode: Mode,
    /// Calls through `protect`, `HitRateLayer` and `find` since the start.
    pub total: Counts,
    /// The same calls within the [sliding window](crate::KeyspaceBuilder::window), by default 60 s.
    pub window: Counts,
    /// The length of that window.
    pub window_seconds: f64,
    /// The state of the alarm, which is updated once a second.
    pub alarm: AlarmState,
    /// Which keys are missing, and what would help.
    pub missing: MissingKeys,
    /// The negative cache.
    pub negative_cache: CacheHealth,
    /// The filter, if there is one.
    pub filter: Option<FilterHealth>,
    /// The confirm query, if there is one.
    pub confirm: Option<ConfirmHealth>,
    /// The miss limit.
    pub limit: LimitHealth,
    /// The change feed, if there is one.
    pub feed: Option<FeedHealth>,
}

impl Report {
    /// A report, and the totals that it was made from.
    pub(super) fn of(state: &KeyspaceState) -> (Self, Totals) {
        let (totals, window) = state.observer.totals();
        let not_ready = state.readiness().err();
        let report = Self {
            keyspace: state.name.to_string(),
            mode: state.mode(),
            total: Counts::new(&totals),
            window: Counts::new(&window),
            window_seconds: state.observer.window.as_secs_f64(),
            alarm: *state.observer.alarm.borrow(),
            missing: state.observer.missing_keys(state.guards(), &window),
            negative_cache: CacheHealth::of(
                state.stored().map(|stored| &*stored.negative),
                &totals,
            ),
            filter: state
                .filter
                .as_ref()
                .map(|filter| FilterHealth::of(filter, state.mode(), not_ready, &totals, &window)),
            confirm: state
                .confirm()
                .map(|confirm| ConfirmHealth::of(confirm, state.clock.now(), &totals, &window)),
            limit: LimitHealth::of(&state.limit, &totals, &window),
            feed: state.feed().map(|feed| FeedHealth::of(feed, &totals)),
        };
        (report, totals)
    }
}
