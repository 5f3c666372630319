//! What a layer learns from the layers beneath it, and tells the layer around it.

use super::config::Config;
use crate::outcome::Outcome;
use crate::scope::Scope;

/// What the handler or the layers beneath said of how the call ended: in a note, or `carried` on the
/// response.
#[inline]
pub(super) fn outcome_beneath(scope: &mut Scope, carried: Option<Outcome>) -> Option<Outcome> {
    match scope.outcome {
        None => {
            // A layer that left no note ran on another task, and may be another keyspace's guard.
            scope.other_key_missed |= carried.is_some_and(Outcome::is_missing);
            carried
        }
        Some(Outcome::EmptyHit) => carried,
        noted => noted,
    }
}

/// `seen` is what the answer itself shows. Those beneath may know better where it came from.
#[inline]
pub(super) fn outcome_with_notes(
    seen: Outcome,
    scope: &mut Scope,
    carried: Option<Outcome>,
) -> Outcome {
    match (seen, outcome_beneath(scope, carried)) {
        (Outcome::StorageHit, Some(Outcome::CacheHit)) => Outcome::CacheHit,
        // The application's own negative entry must not inflate its hit rate.
        (Outcome::EmptyHit, Some(Outcome::CacheHit)) => Outcome::NegativeHit,
        (Outcome::EmptyHit, Some(beneath)) if beneath.is_absorbed() => beneath,
        (Outcome::Error, Some(Outcome::Refused)) => Outcome::Refused,
        _ => seen,
    }
}

#[inline]
pub(super) fn tell_outer_layer<L>(config: &Config<L>, own: &Scope, outcome: Outcome) {
    if Scope::outer().keyspace.is_some() || outcome.is_absorbed() {
        Scope::tell_outer(|outer| leave_note(config, own, outcome, outer));
    }
}

fn leave_note<L>(config: &Config<L>, own: &Scope, outcome: Outcome, outer: &mut Scope) {
    let is_same_keyspace: bool = outer.keyspace == own.keyspace;
    let guards_other_key: bool =
        config.stages.guards() && (!is_same_keyspace || outer.key != own.key);
    outer.other_key_missed |= own.other_key_missed || guards_other_key && outcome.is_missing();
    outer.other_key_looked_up |= own.other_key_looked_up || guards_other_key;
    let is_counted_here: bool = config.stages.count;
    match outcome {
        Outcome::StorageHit => {}
        Outcome::EmptyHit => outer.outcome = outer.outcome.or(Some(outcome)),
        _ if is_same_keyspace => outer.outcome = Some(outcome),
        Outcome::CacheHit if !is_counted_here => outer.outcome = Some(outcome),
        _ if outcome.is_absorbed() && !is_counted_here => config.warn_of_order(),
        _ => {}
    }
}
