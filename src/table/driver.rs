//! How to run a statement on each of sqlx's databases, and read its rows as text.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ok};
use sqlx::error::DatabaseError;
use sqlx::{AssertSqlSafe, Column, ColumnIndex, Decode, Executor, Pool, Row as _};

use super::error::TableError;

/// How long one statement may hold its connection.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The server ends a statement after this long, unless its own limit is shorter.
    pub(super) statement_timeout: Duration,
    /// Other tables use the connection too, so a statement must fail rather than wait for a lock.
    pub(super) is_shared: bool,
}

/// The errors that all databases have, each under codes of its own.
pub enum Cause {
    Locked,
    TooSlow,
    TooManyConnections,
}

pub trait Driver: sqlx::Database {
    /// Whether an answer can be lost on the way, so that a silent connection must be replaced.
    const HAS_NETWORK: bool = true;

    /// Whether statements must run on the pool's own connection, since no other can read.
    fn must_borrow(_pool: &Pool<Self>) -> BoxFuture<'_, Result<bool, TableError>> {
        ok(false).boxed()
    }

    /// Prepares a new connection, or refuses its server.
    fn set_up(
        _connection: &mut Self::Connection,
        _limits: Limits,
    ) -> BoxFuture<'_, Result<(), TableError>> {
        ok(()).boxed()
    }

    /// The rows of all the statements in `sql`.
    fn fetch<'c>(
        connection: &'c mut Self::Connection,
        sql: &str,
        limits: Limits,
    ) -> BoxFuture<'c, sqlx::Result<Vec<Row>>>;

    fn cause(error: &dyn DatabaseError) -> Option<Cause>;
}

/// The error that names the cause, or else the one that `otherwise` makes.
pub(super) fn classify<DB: Driver>(
    error: sqlx::Error,
    otherwise: fn(Arc<sqlx::Error>) -> TableError,
) -> TableError {
    let cause: Option<Cause> = error.as_database_error().and_then(DB::cause);
    let error: Arc<sqlx::Error> = Arc::new(error);
    match cause {
        Some(Cause::Locked) => TableError::Locked(error),
        Some(Cause::TooSlow) => TableError::TooSlow(error),
        Some(Cause::TooManyConnections) => TableError::TooManyConnections(error),
        None => otherwise(error),
    }
}

/// The names and text of a row's values that are not NULL.
pub struct Row(Vec<(String, String)>);

impl Row {
    pub(super) fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, text)| text.as_str())
    }

    pub(super) fn parse<T: FromStr>(&self, column: &str) -> Result<T, TableError> {
        let value: Option<T> = self.get(column).and_then(|text| text.parse().ok());
        value.ok_or_else(TableError::unexpected_answer)
    }

    /// A value that is safe to write into a statement: letters, digits and `_`.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub(super) fn word(&self, column: &str) -> Result<String, TableError> {
        let text: String = self.parse(column)?;
        if !text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(TableError::unexpected_answer());
        }
        Ok(text)
    }
}

/// [`Driver::fetch`] for any database. A server answers a statement that is not prepared in text.
pub(super) fn fetch_as_text<DB>(
    connection: &mut DB::Connection,
    sql: String,
) -> BoxFuture<'_, sqlx::Result<Vec<Row>>>
where
    DB: sqlx::Database,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> String: Decode<'r, DB>,
    usize: ColumnIndex<DB::Row>,
{
    let as_text = |row: DB::Row| -> sqlx::Result<Row> {
        let mut values: Vec<(String, String)> = Vec::new();
        for column in row.columns() {
            if let Some(text) = row.try_get_unchecked::<Option<String>, _>(column.ordinal())? {
                values.push((column.name().into(), text));
            }
        }
        Ok(Row(values))
    };
    // It is safe because names are in quotes, and keys are digits.
    let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
    rows.map(move |rows| rows?.into_iter().map(as_text).collect()).boxed()
}
