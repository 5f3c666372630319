//! SQLite.

mod inspect;
mod statements;

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::error::DatabaseError;
use sqlx::{Sqlite, SqliteConnection, SqlitePool};
use tokio::time::sleep;

use super::connections::Database;
use super::dialect::Dialect;
use super::driver::{Cause, Driver, Limits, Row, classify, fetch_as_text};
use super::error::TableError;
use super::link::{close, open_like};

/// How long to wait for one of the pool's connections to be idle: this many times this gap.
const IDLE_ATTEMPTS: u32 = 25;
const IDLE_GAP: Duration = Duration::from_millis(10);
const SQLITE_BUSY: u32 = 5;
const SQLITE_LOCKED: u32 = 6;

impl Database for Sqlite {
    const DIALECT: &'static dyn Dialect = &inspect::SqliteDialect;
}

impl Driver for Sqlite {
    const HAS_NETWORK: bool = false;

    fn must_borrow(pool: &SqlitePool) -> BoxFuture<'_, Result<bool, TableError>> {
        pool_is_exclusive(pool).boxed()
    }

    fn fetch<'c>(
        connection: &'c mut SqliteConnection,
        sql: &str,
        _limits: Limits,
    ) -> BoxFuture<'c, sqlx::Result<Vec<Row>>> {
        fetch_as_text::<Self>(connection, sql.into())
    }

    fn cause(error: &dyn DatabaseError) -> Option<Cause> {
        let extended_code: u32 = error.code()?.parse().ok()?;
        matches!(extended_code & 0xff, SQLITE_BUSY | SQLITE_LOCKED).then_some(Cause::Locked)
    }
}

/// With `locking_mode = EXCLUSIVE` a connection keeps its locks. A second one would either be locked
/// out, or lock the app out of its own database.
async fn pool_is_exclusive(pool: &SqlitePool) -> Result<bool, TableError> {
    // The pool's own connection is asked if it can be, since its lock may keep another from opening.
    for _ in 0..IDLE_ATTEMPTS {
        if pool.size() == 0 {
            break;
        }
        if let Some(mut connection) = pool.try_acquire() {
            return is_exclusive(&mut connection).await;
        }
        sleep(IDLE_GAP).await;
    }
    let mut connection: SqliteConnection = open_like(pool).await?;
    let answer: Result<bool, TableError> = is_exclusive(&mut connection).await;
    close::<Sqlite>(connection).await;
    answer
}

async fn is_exclusive(connection: &mut SqliteConnection) -> Result<bool, TableError> {
    let sql: String = "PRAGMA main.locking_mode".into();
    let rows: sqlx::Result<Vec<Row>> = fetch_as_text::<Sqlite>(connection, sql).await;
    let rows: Vec<Row> = rows.map_err(|error| classify::<Sqlite>(error, TableError::Query))?;
    Ok(rows.iter().any(|row| row.get("locking_mode") == Some("exclusive")))
}
