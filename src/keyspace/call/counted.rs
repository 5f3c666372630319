//! The calm path: a read of a busy table with few misses, of which only the answer is counted.

use crate::confirm::calm::{Calm, CalmRead};
use crate::counters::Event;
use crate::keyspace::stages::Stages;
use crate::keyspace::state::KeyspaceState;
use crate::lookup::Verdict;
use crate::outcome::{Mode, Outcome};

/// The keyspace's [`Calm`], if it holds and these stages may use it. Layers that are stacked by hand
/// may not, since each would count the same read.
#[inline]
fn calm_of(state: &KeyspaceState, stages: Stages) -> Option<&Calm> {
    let confirm = state.confirm()?;
    let applies: bool = stages.count && stages.filter && confirm.has_checks();
    (applies && confirm.calm.holds() && state.mode() == Mode::Enforce).then_some(&confirm.calm)
}

/// `None` outside a calm, or if this is no read of one key by a caller who may be told that it is
/// missing. Otherwise [`end_calm_read`] must follow.
#[inline]
pub(crate) fn begin_calm_read(
    state: &KeyspaceState,
    stages: Stages,
    is_disclosed_read: impl FnOnce() -> bool,
) -> Option<CalmRead> {
    let calm: &Calm = calm_of(state, stages)?;
    is_disclosed_read().then(|| calm.begin_read())
}

#[inline]
pub(crate) fn end_calm_read(state: &KeyspaceState) {
    if let Some(confirm) = state.confirm() {
        confirm.calm.end_read();
    }
}

/// All that is done with the answer of a read that is [only counted](CalmRead::OnlyCounted).
#[inline]
pub(crate) fn count_answer(state: &KeyspaceState, outcome: Outcome, verdict: Option<Verdict>) {
    state.observer.count(outcome);
    if outcome == Outcome::EmptyHit {
        // The full path would have sent it to the handler too, as a check.
        state.counters.event(Event::Checked);
    }
    // The key was not looked at, so a 401 or a 403 may have been a miss too.
    if (outcome.is_missing() || verdict == Some(Verdict::Other))
        && let Some(confirm) = state.confirm()
    {
        confirm.calm.note_miss();
    }
}
