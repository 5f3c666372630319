//! One connection of the keyspace's own, and the task that runs statements on it.
//!
//! The task finishes a statement even if its caller has gone, and only then takes the next. So
//! however many calls are given up, the server is working on at most one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::{
    AssertSqlSafe, Column, ColumnIndex, ConnectOptions, Connection, Decode, Executor, Pool,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::TableError;
use super::dialect::Driver;

/// A server ends our statements after this long, unless its own limit is shorter.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Answer = Result<Vec<Row>, TableError>;

enum Request {
    Run(String, oneshot::Sender<Answer>),
    Disconnect,
}

/// Dropping it closes the connection.
pub struct Session(mpsc::Sender<Request>);

impl Session {
    /// Connects when there is a statement to run, and disconnects after `idle_timeout` with none.
    pub(super) fn start<DB: Driver>(pool: &Pool<DB>, idle_timeout: Option<Duration>) -> Self {
        let (requests, queue) = mpsc::channel(1);
        let task = Task { pool: pool.clone(), open: None };
        tokio::spawn(task.serve(queue, idle_timeout.unwrap_or(Duration::MAX)));
        Self(requests)
    }

    /// The rows of all the statements in `sql`.
    pub(super) async fn rows(&self, sql: String) -> Answer {
        let (reply, answer) = oneshot::channel();
        // If the task has ended, this drops `reply`.
        let _ = self.0.send(Request::Run(sql, reply)).await;
        answer.await.unwrap_or(Err(TableError::Connect(sqlx::Error::PoolClosed)))
    }

    pub(super) async fn last_row(&self, sql: String) -> Result<Row, TableError> {
        self.rows(sql).await?.pop().ok_or_else(TableError::unexpected_answer)
    }

    /// Makes the next statement use a new connection.
    pub(super) async fn disconnect(&self) {
        let _ = self.0.send(Request::Disconnect).await;
    }
}

struct Task<DB: Driver> {
    /// The user's pool. It lends its settings, and no connection.
    pool: Pool<DB>,
    open: Option<Open<DB>>,
}

struct Open<DB: Driver> {
    connection: DB::Connection,
    options: Arc<<DB::Connection as Connection>::Options>,
    since: Instant,
}

impl<DB: Driver> Task<DB> {
    async fn serve(mut self, mut queue: mpsc::Receiver<Request>, idle_timeout: Duration) {
        loop {
            let request = tokio::select! {
                biased;
                () = self.pool.close_event() => None,
                request = queue.recv() => request,
                () = sleep(idle_timeout), if self.open.is_some() => Some(Request::Disconnect),
            };
            match request {
                Some(Request::Run(_, reply)) if reply.is_closed() => {}
                Some(Request::Run(sql, reply)) => drop(reply.send(self.run(sql).await)),
                Some(Request::Disconnect) => self.disconnect().await,
                None => return self.disconnect().await,
            }
        }
    }

    async fn run(&mut self, sql: String) -> Answer {
        if self.is_outdated() {
            self.disconnect().await;
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => Open::connect(&self.pool).await.map_err(TableError::Connect)?,
        };
        let rows = open.fetch(sql).await;
        if matches!(rows, Ok(_) | Err(sqlx::Error::Database(_))) {
            self.open = Some(open);
        }
        rows.map_err(TableError::Query)
    }

    /// When the pool's connections move to another server, so must this one.
    fn is_outdated(&self) -> bool {
        let lifetime = self.pool.options().get_max_lifetime().unwrap_or(Duration::MAX);
        self.open.as_ref().is_some_and(|open| {
            open.since.elapsed() >= lifetime
                || !Arc::ptr_eq(&open.options, &self.pool.connect_options())
        })
    }

    async fn disconnect(&mut self) {
        if let Some(open) = self.open.take() {
            // The goodbye only spares the server's log a warning.
            let _ = timeout(CLOSE_TIMEOUT, open.connection.close()).await;
        }
    }
}

impl<DB: Driver> Open<DB> {
    async fn connect(pool: &Pool<DB>) -> sqlx::Result<Self> {
        let options = pool.connect_options();
        // Only a pool can run the user's `after_connect`. Statements hold keys, so none is logged.
        let opener = (pool.options().clone())
            .min_connections(0)
            .max_connections(1)
            .connect_lazy_with((*options).clone().disable_statement_logging());
        let connection = opener.acquire().await?.detach();
        opener.close().await;
        let mut open = Self { connection, options, since: Instant::now() };
        if let Some(sql) = DB::set_up() {
            open.fetch(sql).await?;
        }
        Ok(open)
    }

    async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<Row>> {
        let rows = timeout(DB::DEAD_AFTER, DB::fetch(&mut self.connection, sql)).await;
        rows.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
    }
}

/// The names and text of a row's values that are not NULL.
pub struct Row(Vec<(String, String)>);

impl Row {
    pub(super) fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, text)| text.as_str())
    }

    pub(super) fn parse<T: std::str::FromStr>(&self, column: &str) -> Result<T, TableError> {
        let value = self.get(column).and_then(|text| text.parse().ok());
        value.ok_or_else(TableError::unexpected_answer)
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
    use sqlx::Row as _;
    let as_text = |row: DB::Row| {
        let values = row.columns().iter().filter_map(|column| {
            let text = row.try_get_unchecked::<Option<String>, _>(column.ordinal()).transpose()?;
            Some(text.map(|text| (column.name().to_owned(), text)))
        });
        values.collect::<Result<_, _>>().map(Row)
    };
    // Names are in quotes, and keys are digits.
    let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
    rows.map(move |rows| rows?.into_iter().map(as_text).collect()).boxed()
}
