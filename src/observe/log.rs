//! The line in the log for each change of the alarm.

use super::advice::Advice;
use super::counts::Counts;
use super::span::Span;
use super::tally::TopCaller;
use crate::outcome::AlarmState;

/// Every figure in the line is of the last `seconds`.
pub(super) fn log_change(
    keyspace: &str,
    state: AlarmState,
    span: &Span,
    top: Option<TopCaller>,
    advice: &Advice,
) {
    let seconds: u64 = span.seconds.round() as u64;
    let counts: Counts = span.counts();
    let Counts { empty_hit_ratio, absorbed_share, refused, errors, cancelled, .. } = counts;
    let lookups: u64 = counts.lookups();
    let declined: u64 = span.declined();
    let top_caller_share: Option<f64> = top.map(|top| (top.share * 100.0).round() / 100.0);
    // A proxy gets a field of its own, so that nobody who acts on `top_caller` blocks it.
    let (top_caller, likely_proxy): (Option<String>, Option<String>) = match top {
        Some(top) if top.looks_like_proxy => (None, Some(top.caller.to_string())),
        Some(top) => (Some(top.caller.to_string()), None),
        None => (None, None),
    };
    match state {
        AlarmState::Failing => tracing::warn!(
            keyspace,
            seconds,
            requests = span.passed_on(),
            errors,
            cancelled,
            "most requests fail or are given up"
        ),
        AlarmState::StorageHit => tracing::warn!(
            keyspace,
            seconds,
            lookups,
            empty_hit_ratio,
            declined,
            refused,
            top_caller,
            likely_proxy,
            top_caller_share,
            %advice,
            "lookups of missing keys are hitting storage"
        ),
        AlarmState::Limiting => tracing::warn!(
            keyspace,
            seconds,
            refused,
            top_caller,
            likely_proxy,
            top_caller_share,
            %advice,
            "the miss limit is holding requests back"
        ),
        AlarmState::Absorbing => tracing::info!(
            keyspace,
            seconds,
            lookups,
            absorbed_share,
            top_caller,
            likely_proxy,
            top_caller_share,
            %advice,
            "a flood of missing keys is being {}",
            if *advice == Advice::OneKeyPerCall { "passed to the confirm query" } else { "absorbed" }
        ),
        AlarmState::Quiet => {
            tracing::info!(keyspace, seconds, "lookups of missing keys are back to normal");
        }
    }
}
