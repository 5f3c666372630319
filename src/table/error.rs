//! Why a table cannot be guarded, with one variant for each cause.

use std::io::ErrorKind;
use std::sync::Arc;

/// Why a table cannot be guarded. If one of these arises after the start, the confirm query fails
/// with it, and no key is called missing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// The URL is not for a database whose feature is on.
    #[error(
        "the URL must begin with `postgres:`, `mysql:` or `sqlite:`, and tower-miss-guard needs the \
         feature of that name"
    )]
    UrlScheme,
    /// No connection could be opened.
    #[error("cannot connect to the database: {0}")]
    Connect(Arc<sqlx::Error>),
    /// The server, the database or the role has all the connections that it may have.
    #[error(
        "the server has too many connections; raise its limit, or let your tables share two with \
         `table::Connections`: {0}"
    )]
    TooManyConnections(Arc<sqlx::Error>),
    /// A connection closed, or fell silent, while it ran a statement.
    #[error("the connection to the database was lost: {0}")]
    ConnectionLost(Arc<sqlx::Error>),
    /// A table's or column's name is not one that SQL could read.
    #[error(
        "{name:?} is not a name; write it as in SQL, in quotes if it has spaces or punctuation"
    )]
    #[non_exhaustive]
    Name {
        /// What was given.
        name: String,
    },
    /// There is no such table or view.
    #[error(
        "there is no table or view {table}; run migrations first, and check its schema, case and \
         quotes"
    )]
    #[non_exhaustive]
    NoTable {
        /// The table, as it was looked for.
        table: String,
    },
    /// The table has no such column.
    #[error("{table} has no column {column}; check its spelling, case and quotes")]
    #[non_exhaustive]
    NoColumn {
        /// The table.
        table: String,
        /// The column, as it was looked for.
        column: String,
    },
    /// A column's type does not fit the key's.
    #[error("the column {column} has type {found}, which does not fit the key; {remedy}")]
    #[non_exhaustive]
    KeyType {
        /// The column.
        column: String,
        /// Its type.
        found: String,
        /// What to do.
        remedy: &'static str,
    },
    /// The role may not read the column.
    #[error("this role may not read {table}; grant it SELECT on the key's columns: {cause}")]
    #[non_exhaustive]
    Denied {
        /// The table.
        table: String,
        /// What the database said.
        cause: Arc<sqlx::Error>,
    },
    /// The server is a replica, or is read-only as replicas are.
    #[error(
        "the server is a replica or read-only, so it may lack new rows; connect to the primary"
    )]
    Replica,
    /// PostgreSQL took writes earlier and does not now, like an old primary after a switchover.
    #[error(
        "the server has turned read-only, so new rows may be going to another; connect to the \
         primary, or restart if this role is to stay read-only"
    )]
    TurnedReadOnly,
    /// Row-level security applies to the role.
    #[error(
        "row-level security may hide rows of {table} from this role; connect as a role with \
         BYPASSRLS, or name a view that such a role owns"
    )]
    #[non_exhaustive]
    RowSecurity {
        /// The table.
        table: String,
    },
    /// The name is that of a materialized view, or of a view that reads one.
    #[error(
        "{view} is a materialized view, which lacks new rows until it is refreshed; name the table \
         that your handlers read, or say that they read the view too, with \
         `Connections::handlers_read_materialized_views`"
    )]
    #[non_exhaustive]
    MaterializedView {
        /// The materialized view.
        view: String,
    },
    /// A statement gave up waiting for a lock that another connection holds.
    #[error("the table is locked: {0}")]
    Locked(Arc<sqlx::Error>),
    /// The server ended a statement at its time limit.
    #[error("a statement took too long; the table may be locked, or lack an index: {0}")]
    TooSlow(Arc<sqlx::Error>),
    /// The table fits, but the server will not run the statement that looks keys up in it.
    #[error("the server refuses the confirm statement for {table}: {cause}")]
    #[non_exhaustive]
    ConfirmRefused {
        /// The table.
        table: String,
        /// What the database said.
        cause: Arc<sqlx::Error>,
    },
    /// A statement failed for another reason.
    #[error("a query of the table failed: {0}")]
    Query(Arc<sqlx::Error>),
}

impl TableError {
    pub(super) fn protocol(problem: &str) -> Self {
        Self::Query(Arc::new(sqlx::Error::Protocol(problem.into())))
    }

    pub(super) fn unexpected_answer() -> Self {
        Self::protocol("the answer does not have the expected form")
    }

    /// Whether the database could not answer just now. That says nothing of whether the table fits.
    pub(super) fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Connect(_)
                | Self::TooManyConnections(_)
                | Self::ConnectionLost(_)
                | Self::Locked(_)
                | Self::TooSlow(_)
        )
    }

    /// Whether a statement held its connection until the server ended it, or it was given up as silent.
    pub(super) fn is_timeout(&self) -> bool {
        match self {
            Self::TooSlow(_) => true,
            Self::ConnectionLost(cause) => {
                matches!(&**cause, sqlx::Error::Io(error) if error.kind() == ErrorKind::TimedOut)
            }
            _ => false,
        }
    }

    /// Whether the server does not take connections yet, as when it starts beside the app.
    pub(super) fn may_be_starting(&self) -> bool {
        let Self::Connect(cause) = self else { return false };
        match &**cause {
            sqlx::Error::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
            sqlx::Error::Database(error) => error.is_transient_in_connect_phase(),
            _ => false,
        }
    }
}
