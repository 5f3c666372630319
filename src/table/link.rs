//! At most one connection, which is opened like the pool's and replaced when it dies or is outdated.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection, Pool};
use tokio::time::{Instant, sleep, timeout};

use super::driver::{Driver, Limits, Row, classify};
use super::error::TableError;
use super::pause::Pause;

/// A connection is dead if it is silent for this long after the server must have ended its statement.
/// Any sooner, and abandoned statements would pile up on the server.
const SILENCE_MARGIN: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long sqlx may try to connect before the cause of its failure is looked for.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// A failure to connect is the answer for this long, so that many tables make one attempt.
const CONNECT_GAP: Duration = Duration::from_millis(250);
/// However often a new connection is asked for, one is kept for this long.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

type Options<DB> = <<DB as sqlx::Database>::Connection as Connection>::Options;

pub(super) struct Link<DB: Driver> {
    /// The user's pool, which lends its settings.
    pool: Pool<DB>,
    limits: Limits,
    open: Option<Open<DB>>,
    /// The answer of [`Driver::must_borrow`], once it is known.
    must_borrow: Option<bool>,
    last_connect_failed: bool,
    connect_pause: Pause,
}

struct Open<DB: Driver> {
    connection: DB::Connection,
    options: Arc<Options<DB>>,
    since: Instant,
    lifetime: Duration,
}

impl<DB: Driver> Link<DB> {
    pub(super) fn new(pool: Pool<DB>, limits: Limits) -> Self {
        Self {
            pool,
            limits,
            open: None,
            must_borrow: None,
            last_connect_failed: false,
            connect_pause: Pause::default(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<Vec<Row>, TableError> {
        if self.must_borrow().await? {
            return run_on_pool(&self.pool, sql, self.limits).await;
        }
        if self.is_outdated() {
            self.close().await;
        }
        if let Some(open) = self.open.take() {
            match self.run_on(open, sql).await {
                // The server may have closed it long ago. Every statement is a read, and can be
                // repeated. After a silence, though, others have waited long enough for their turn.
                Err(error @ TableError::ConnectionLost(_)) if !error.is_timeout() => {}
                answer => return answer,
            }
        }
        let open: Open<DB> = self.connect().await?;
        self.run_on(open, sql).await
    }

    /// Has the connection replaced as soon as it is old enough.
    pub(super) fn retire(&mut self) {
        if let Some(open) = &mut self.open {
            open.lifetime = open.lifetime.min(MIN_LIFETIME);
        }
    }

    pub(super) async fn close(&mut self) {
        if let Some(open) = self.open.take() {
            close::<DB>(open.connection).await;
        }
    }

    /// When the pool's connections move to another server, so must this one.
    fn is_outdated(&self) -> bool {
        let Some(open) = &self.open else { return false };
        open.since.elapsed() >= open.lifetime
            || !Arc::ptr_eq(&open.options, &self.pool.connect_options())
    }

    async fn must_borrow(&mut self) -> Result<bool, TableError> {
        if self.must_borrow.is_none() {
            self.must_borrow = Some(DB::must_borrow(&self.pool).await?);
        }
        Ok(self.must_borrow == Some(true))
    }

    /// Keeps the connection only if the whole answer was read, so none can reach the next statement.
    async fn run_on(&mut self, mut open: Open<DB>, sql: &str) -> Result<Vec<Row>, TableError> {
        let limits: Limits = self.limits;
        let exchange = async {
            let error: sqlx::Error = match DB::fetch(&mut open.connection, sql, limits).await {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            // A server also sends an error as it closes a connection.
            if error.as_database_error().is_none() || open.connection.ping().await.is_err() {
                return Err(TableError::ConnectionLost(Arc::new(error)));
            }
            Err(classify::<DB>(error, TableError::Query))
        };
        let answer: Result<Vec<Row>, TableError> =
            unless_silent(silence_limit::<DB>(limits), exchange).await;
        if !matches!(answer, Err(TableError::ConnectionLost(_))) {
            self.open = Some(open);
        }
        answer
    }

    async fn connect(&mut self) -> Result<Open<DB>, TableError> {
        self.connect_pause.check()?;
        let opened: Result<Open<DB>, TableError> = self.open_and_set_up().await;
        self.last_connect_failed = opened.as_ref().is_err_and(TableError::is_outage);
        if let Err(error) = &opened {
            // A server that was reached and refused, as a replica is, has cost a whole connection.
            let gap: Duration = if error.is_outage() { CONNECT_GAP } else { MIN_LIFETIME };
            self.connect_pause.begin(error, gap);
        }
        opened
    }

    async fn open_and_set_up(&mut self) -> Result<Open<DB>, TableError> {
        // While the server is down, this fails at once, where sqlx would keep trying.
        if self.last_connect_failed {
            probe(&self.pool).await?;
        }
        let options: Arc<Options<DB>> = self.pool.connect_options();
        let mut connection: DB::Connection = open_like(&self.pool).await?;
        let set_up = DB::set_up(&mut connection, self.limits);
        if let Err(error) = unless_silent(silence_limit::<DB>(self.limits), set_up).await {
            close::<DB>(connection).await;
            return Err(error);
        }
        let lifetime: Duration = self.pool.options().get_max_lifetime().unwrap_or(Duration::MAX);
        Ok(Open { connection, options, since: Instant::now(), lifetime })
    }
}

async fn run_on_pool<DB: Driver>(
    pool: &Pool<DB>,
    sql: &str,
    limits: Limits,
) -> Result<Vec<Row>, TableError> {
    let mut connection: PoolConnection<DB> = pool.acquire().await.map_err(connect_error::<DB>)?;
    let rows: sqlx::Result<Vec<Row>> = DB::fetch(&mut connection, sql, limits).await;
    rows.map_err(|error| classify::<DB>(error, TableError::Query))
}

fn silence_limit<DB: Driver>(limits: Limits) -> Duration {
    if DB::HAS_NETWORK { limits.statement_timeout + SILENCE_MARGIN } else { Duration::MAX }
}

async fn unless_silent<T>(
    limit: Duration,
    exchange: impl Future<Output = Result<T, TableError>>,
) -> Result<T, TableError> {
    match timeout(limit, exchange).await {
        Ok(answer) => answer,
        Err(_) => Err(TableError::ConnectionLost(timed_out("the server did not answer"))),
    }
}

/// A connection with the pool's options and `after_connect` hook, which the pool does not count.
pub(super) async fn open_like<DB: Driver>(pool: &Pool<DB>) -> Result<DB::Connection, TableError> {
    // Statements hold keys, so none is logged.
    let options: Options<DB> = (*pool.connect_options()).clone().disable_statement_logging();
    // Only a pool can run the hook.
    let opener: Pool<DB> =
        pool.options().clone().min_connections(0).max_connections(1).connect_lazy_with(options);
    // A pool tries again if the server is down or full, and then says only that it timed out.
    let find_cause = async {
        sleep(CONNECT_PATIENCE.min(pool.options().get_acquire_timeout() / 2)).await;
        probe(pool).await
    };
    let opened: Result<DB::Connection, TableError> = tokio::select! {
        biased;
        acquired = opener.acquire() => {
            acquired.map(PoolConnection::detach).map_err(connect_error::<DB>)
        }
        Err(cause) = find_cause => Err(cause),
    };
    opener.close().await;
    opened
}

/// Makes one attempt to connect, to learn whether it fails and why.
async fn probe<DB: Driver>(pool: &Pool<DB>) -> Result<(), TableError> {
    let options: Arc<Options<DB>> = pool.connect_options();
    let attempt = timeout(pool.options().get_acquire_timeout(), options.connect());
    let connected: sqlx::Result<DB::Connection> =
        attempt.await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
    close::<DB>(connected.map_err(connect_error::<DB>)?).await;
    Ok(())
}

pub(super) async fn close<DB: Driver>(connection: DB::Connection) {
    // Dropping it would do too, but the server would log a warning.
    let _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
}

fn connect_error<DB: Driver>(error: sqlx::Error) -> TableError {
    if matches!(error, sqlx::Error::PoolTimedOut) {
        let problem: &str = "none was ready within `acquire_timeout`, or `after_connect` failed";
        return TableError::Connect(timed_out(problem));
    }
    classify::<DB>(error, TableError::Connect)
}

fn timed_out(problem: &'static str) -> Arc<sqlx::Error> {
    Arc::new(io::Error::new(io::ErrorKind::TimedOut, problem).into())
}
