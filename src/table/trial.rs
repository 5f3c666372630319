//! The first use of a table: it is inspected, its confirm statement is run once, and slow plans are
//! reported.

use std::sync::Arc;

use super::confirm::ask_for_samples;
use super::dialect::{Inspection, LookupPlan, Plans};
use super::error::TableError;
use super::inspector::Inspector;
use super::session::Session;
use super::target::Target;

/// A scan of fewer rows is short even if each of its pages sorts the table.
const MANY_ROWS: u64 = 2_000_000;

pub(super) struct Tried {
    pub(super) inspection: Arc<Inspection>,
    /// The database's estimate, if it has one.
    pub(super) rows: Option<u64>,
}

pub(super) async fn try_table(
    inspector: &Inspector,
    session: &Session,
) -> Result<Tried, TableError> {
    let target: &Target = &inspector.target;
    let inspection: Arc<Inspection> = inspector.inspect(session).await?;
    match ask_for_samples(session, &*inspection.statements, target).await {
        Ok(()) => {}
        // The app must still start, and a slow table hides no row.
        Err(error @ TableError::TooSlow(_)) => {
            tracing::warn!(table = target.table, %error, "the confirm query is slow");
        }
        Err(error) => return Err(error),
    }
    let rows: Option<u64> = inspector.connections.dialect.estimate_rows(session, target).await;
    warn_of_plans(target, inspection.plans, rows);
    Ok(Tried { inspection, rows })
}

fn warn_of_plans(target: &Target, plans: Plans, rows: Option<u64>) {
    let problem: &str = match plans.lookup {
        LookupPlan::FullScan => {
            "no index finds a key in these columns, so each call of the confirm query reads the \
             whole table; create one that begins with them, on a view's tables if this is a view"
        }
        #[cfg(feature = "postgres")]
        LookupPlan::ForeignTable => {
            "the rows are in a foreign table, so the confirm query may cost as much as the requests \
             that it absorbs; connect to the database that holds them"
        }
        LookupPlan::Index if !plans.is_ordered && rows > Some(MANY_ROWS) => {
            "the server cannot read these keys in order, so each page of the scan sorts the table; \
             use a B-tree index on whole values, or a view with no UNION"
        }
        LookupPlan::Index => return,
    };
    tracing::warn!(table = target.table, columns = target.column_list(), "{problem}");
}
