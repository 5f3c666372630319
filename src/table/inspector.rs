//! Decides whether a table's answers can be believed, for both its scan and its confirm query.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwapOption;

use super::connections::Connections;
use super::dialect::Inspection;
use super::error::TableError;
use super::session::Session;
use super::target::Target;

pub(super) struct Inspector {
    pub(super) target: Target,
    pub(super) connections: Connections,
    /// `None` until the table passes, and after it fails. No key is then called missing.
    passed: ArcSwapOption<Inspection>,
}

impl Inspector {
    pub(super) fn new(target: Target, connections: Connections) -> Self {
        Self { target, connections, passed: ArcSwapOption::empty() }
    }

    /// The last inspection, if the table passed it.
    pub(super) fn passed(&self) -> Option<Arc<Inspection>> {
        self.passed.load_full()
    }

    pub(super) async fn inspect(&self, session: &Session) -> Result<Arc<Inspection>, TableError> {
        let mut verdict: Result<Arc<Inspection>, TableError> = self.inspect_once(session).await;
        if matches!(verdict, Err(TableError::Replica | TableError::TurnedReadOnly)) {
            // After a switchover the address leads to the new primary. Both connections must follow.
            self.connections.calls.reconnect();
            self.connections.scans.reconnect();
            verdict = self.inspect_once(session).await;
        }
        verdict
    }

    async fn inspect_once(&self, session: &Session) -> Result<Arc<Inspection>, TableError> {
        let inspected: Result<Inspection, TableError> =
            self.connections.dialect.inspect(session, &self.target).await;
        let verdict: Result<Arc<Inspection>, TableError> =
            inspected.and_then(|inspection| self.judge(inspection));
        match &verdict {
            Ok(inspection) => self.passed.store(Some(inspection.clone())),
            Err(error) if error.is_outage() => {}
            Err(_) => self.passed.store(None),
        }
        verdict
    }

    fn judge(&self, inspection: Inspection) -> Result<Arc<Inspection>, TableError> {
        if !inspection.is_read_only {
            self.connections.was_writable.store(true, SeqCst);
        } else if self.connections.was_writable.load(SeqCst) {
            return Err(TableError::TurnedReadOnly);
        }
        if let Some(view) = &inspection.materialized_view
            && !self.connections.allows_materialized_views
        {
            return Err(TableError::MaterializedView { view: view.clone() });
        }
        Ok(Arc::new(inspection))
    }
}
