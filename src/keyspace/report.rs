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
use crate::observe::observer::Observation;
use crate::outcome::{AlarmState, Mode, PassReason};

/// The result of [`Keyspace::report`](crate::Keyspace::report). Feature `serde` makes it
/// serialisable. It holds keys that clients sent, and their addresses, so do not publish it.
///
/// ```
/// # fn print(users: tower_miss_guard::Keyspace<i64>) {
/// let report = users.report();
/// println!("{} misses reached storage: {}", report.recent.empty_hits, report.missing.advice);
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
    /// The same calls within the recent seconds.
    pub recent: Counts,
    /// How far back `recent` and `missing` go. The recent seconds begin with the 3 seconds that last
    /// changed the alarm, so they never mix a flood with what came before it. They are no longer than
    /// the window.
    pub recent_seconds: f64,
    /// The state of the alarm, which is updated once a second.
    pub alarm: AlarmState,
    /// Which keys were missing in the recent seconds, who asked for them, and what would help.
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
        let Observation { totals, window, recent, alarm, missing } =
            state.observer.observe(state.guards());
        let not_ready: Option<PassReason> = state.readiness().err();
        let report: Self = Self {
            keyspace: state.name.to_string(),
            mode: state.mode(),
            total: Counts::new(&totals),
            window: Counts::new(&window),
            window_seconds: state.observer.window.as_secs_f64(),
            recent: recent.counts(),
            recent_seconds: recent.seconds,
            alarm,
            missing,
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

/// Whether any request is waiting in the miss limit now.
pub(super) fn has_limit_queue(state: &KeyspaceState) -> bool {
    let no_counts: Totals = Totals::default();
    LimitHealth::of(&state.limit, &no_counts, &no_counts).waiting > 0
}
