/// Why a table cannot be guarded. If one of these arises after the start, the confirm query fails
/// with it, and no key is called missing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// The URL is not for a database whose feature is on.
    #[error(
        "the URL must begin with `postgres:`, `mysql:` or `sqlite:`, and tower-miss-guard needs the \
         feature of that name"
    )]
    UrlScheme,
    /// No connection could be opened.
    #[error("cannot connect to the database; check its address, user and password: {0}")]
    Connect(sqlx::Error),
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
        cause: sqlx::Error,
    },
    /// The server is a replica, or is read-only as replicas are.
    #[error(
        "the server is a replica or read-only, so it may lack new rows; connect to the primary"
    )]
    Replica,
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
    /// A statement failed for another reason.
    #[error("a query of the table failed: {0}")]
    Query(sqlx::Error),
}

impl TableError {
    pub(super) fn unexpected_answer() -> Self {
        Self::Query(sqlx::Error::Protocol("the answer does not have the expected form".into()))
    }
}
