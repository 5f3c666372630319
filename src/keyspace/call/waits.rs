//! Measures a request's waits, for the report and for its trace.

use std::time::Duration;

use tracing::Span;

use crate::clock::Moment;
use crate::keyspace::state::KeyspaceState;
use crate::outcome::WaitKind;

pub(super) struct Wait {
    kind: WaitKind,
    began: Moment,
    /// A child of the request's span, which lasts as long as the wait.
    _span: Span,
}

impl Wait {
    pub(super) fn begin(state: &KeyspaceState, kind: WaitKind, began: Moment) -> Self {
        let _span: Span = tracing::debug_span!("wait", keyspace = &*state.name, on = kind.as_str());
        Self { kind, began, _span }
    }

    /// Returns the present time.
    pub(super) fn end(&self, state: &KeyspaceState) -> Moment {
        let now: Moment = state.clock.now();
        let waited: Duration = now.since(self.began);
        state.counters.waited(self.kind, waited);
        #[cfg(feature = "metrics")]
        crate::keyspace::metrics::waits(state, self.kind).record(waited);
        tracing::debug!(keyspace = &*state.name, on = self.kind.as_str(), ?waited, "a wait ended");
        now
    }
}
