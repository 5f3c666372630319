//! What differs between the databases.

use std::time::Duration;

use futures::future::BoxFuture;

use super::TableError;
use super::name::Syntax;
use super::session::{Row, Session};
use super::target::Target;
use super::value::Value;

/// In place of a key's position: the server or a column is no longer as it was when inspected.
pub(super) const CHANGED: i64 = -1;

/// How to run statements on one of sqlx's databases. Being private, it seals `Database`.
pub trait Driver: sqlx::Database {
    type Dialect: Dialect;

    /// How long to wait for an answer before the connection is taken to be dead. The server must
    /// have ended the statement by then, or abandoned statements would pile up there.
    const DEAD_AFTER: Duration;

    /// How many statements the server runs when [`fetch`](Self::fetch) is given one.
    const STATEMENTS_PER_FETCH: u32 = 1;

    /// A statement for each new connection.
    fn set_up() -> Option<String> {
        None
    }

    fn fetch(
        connection: &mut Self::Connection,
        sql: String,
    ) -> BoxFuture<'_, sqlx::Result<Vec<Row>>>;
}

/// What a database's catalog says of the columns, and the statements that follow from it.
pub trait Dialect: Sized + Send + Sync + 'static {
    const SYNTAX: Syntax;

    /// Reads the catalog, and refuses a server, role or column that could give wrong answers.
    fn inspect(
        session: &Session,
        target: &Target,
    ) -> impl Future<Output = Result<Self, TableError>> + Send;

    fn estimate_rows(
        session: &Session,
        target: &Target,
    ) -> impl Future<Output = Option<u64>> + Send;

    /// Whether an index gives the keys in order. Such an index also finds a key.
    fn is_indexed(session: &Session, target: &Target) -> impl Future<Output = Option<bool>> + Send;

    /// The forms in which the column at this position may hold a part of a key. There are none if
    /// it cannot hold it. `None` means that asking could fail the statement or mislead.
    fn stored_forms(&self, target: &Target, column: usize, part: Value) -> Option<Vec<Value>>;

    /// A statement with a column `n`, and a row for each position that is found or for [`CHANGED`].
    fn confirm_sql(&self, target: &Target, asked: &[Asked]) -> String;

    /// A statement whose last row describes the first `rows` keys beyond `after`. Its `n` is their
    /// number. Its `cells` has all their parts, as [`Value::parse`] reads them, each then a comma.
    fn page_sql(&self, target: &Target, after: Option<&[Value]>, rows: usize) -> String;
}

/// One form of a key, with that key's position in the batch.
pub struct Asked {
    pub(super) position: usize,
    pub(super) values: Vec<Value>,
}
