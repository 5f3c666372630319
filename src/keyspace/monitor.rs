//! Once a second: slides the window, judges the alarm and exports metrics.

use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use crate::clock::Moment;
use crate::outcome::AlarmState;
use crate::stats::alarm::Alarm;
use crate::stats::counts::Counts;
use crate::stats::missing::Missing;
use crate::stats::window::Window;
use crate::stats::{Event, Totals};
use crate::sync::{Once, lock};

pub(super) const TICK: Duration = Duration::from_secs(1);
/// Flushes within one negative lifetime at which the cache is of little use.
const CONSTANT_FLUSHES: f64 = 10.0;

pub(crate) struct Monitor {
    span: Duration,
    window: Window,
    pub(super) missing: Missing,
    #[cfg(feature = "metrics")]
    pub(super) exported: Totals,
}

impl Monitor {
    pub(super) fn new(span: Duration, negative_ttl: Duration, now: Moment) -> Self {
        Self {
            span,
            window: Window::new(span, now),
            missing: Missing::new(negative_ttl, now),
            #[cfg(feature = "metrics")]
            exported: Totals::default(),
        }
    }

    /// The totals since the start, and within the window.
    pub(super) fn observe(&mut self, core: &Core) -> (Totals, Totals) {
        let (totals, now) = (core.stats.totals(), core.clock.now());
        self.missing.collect(&core.stats, now);
        let window = self.window.advance(&totals, now);
        (totals, window)
    }
}

pub(super) async fn monitor(core: Arc<Core>, alarm: Alarm) {
    let lifetimes = lock(&core.monitor).span.div_duration_f64(core.absences.settings.ttl);
    let warned_of_flushes = Once::default();
    loop {
        tokio::time::sleep(TICK).await;
        let (_, window) = lock(&core.monitor).observe(&core);
        judge_alarm(&core, &alarm, &Counts::new(&window));
        let flushes = window.events(Event::FlushedByWrite);
        if flushes as f64 >= CONSTANT_FLUSHES * lifetimes.max(1.0) && warned_of_flushes.first() {
            tracing::warn!(
                flushes,
                "writes keep flushing the negative cache; list the POST routes that only read with \
                 `read_only_post`, or use `narrow_writes` or a typed key"
            );
        }
        #[cfg(feature = "metrics")]
        super::metrics::export(&core);
    }
}

fn judge_alarm(core: &Core, alarm: &Alarm, window: &Counts) {
    let before = *core.alarm.borrow();
    let state = alarm.judge(before, window);
    if state == before {
        return;
    }
    core.alarm.send_replace(state);
    let advice = lock(&core.monitor).missing.report().advice;
    let (keyspace, lookups) = (&*core.name, window.lookups());
    let Counts { empty_hit_ratio, absorbed_share, .. } = window;
    match state {
        AlarmState::StorageHit => {
            tracing::warn!(keyspace, lookups, empty_hit_ratio, %advice, "lookups of missing keys are hitting storage");
        }
        AlarmState::Absorbing => {
            tracing::info!(
                keyspace,
                lookups,
                absorbed_share,
                "a flood of missing keys is being absorbed"
            );
        }
        AlarmState::Quiet => tracing::info!(keyspace, "lookups of missing keys are back to normal"),
    }
}
