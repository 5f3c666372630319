//! The two connections that a table is read on, its own or shared.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use sqlx::Pool;
use sqlx::pool::PoolOptions;

use super::dialect::Dialect;
use super::driver::{Driver, Limits};
use super::error::TableError;
#[cfg(feature = "postgres")]
use super::postgres::without_unused_secrets;
use super::session::Session;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under the default `max_wait`, so that a call which waits behind a slow table's is still in time.
const SHARED_CALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// The `acquire_timeout` for a URL. sqlx's default is 30 s.
const URL_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A database that [`Keyspace::for_table`](crate::Keyspace::for_table) can query: sqlx's `Postgres`,
/// `MySql` or `Sqlite`. It is sealed.
#[diagnostic::on_unimplemented(
    message = "`for_table` cannot query `{Self}`",
    note = "turn on this crate's `postgres`, `mysql` or `sqlite` feature",
    note = "for a pool of another library or sqlx release, use `for_table_at` with the URL"
)]
pub trait Database: Driver {
    #[doc(hidden)]
    const DIALECT: &'static dyn Dialect;
}

/// What [`Keyspace::for_table`](crate::Keyspace::for_table) connects through: a sqlx pool, or
/// [`Connections`]. A reference to either will do, and so will an `Arc`.
#[diagnostic::on_unimplemented(
    message = "`for_table` cannot connect through `{Self}`",
    note = "give it `&pool` or `&connections`; for a pool inside a wrapper, write `&*pool`",
    note = "for a pool of another library or sqlx release, use `for_table_at` with the URL"
)]
pub trait Connect: Sync {
    #[doc(hidden)]
    fn connections(&self) -> Connections;
}

impl<DB: Database> Connect for Pool<DB> {
    fn connections(&self) -> Connections {
        Connections::start(self, Sharing::OneTable)
    }
}

impl Connect for Connections {
    fn connections(&self) -> Connections {
        Self {
            calls: self.calls.for_another_table(),
            scans: self.scans.for_another_table(),
            ..self.clone()
        }
    }
}

impl<T: Connect> Connect for &T {
    fn connections(&self) -> Connections {
        T::connections(self)
    }
}

impl<T: Connect + Send> Connect for Arc<T> {
    fn connections(&self) -> Connections {
        T::connections(self)
    }
}

/// Two connections for any number of tables in one database: one for their confirm queries, and one
/// for their scans. Give it to [`for_table`](crate::Keyspace::for_table) in place of the pool.
///
/// ```
/// # #[cfg(feature = "postgres")]
/// # async fn start(pool: sqlx::PgPool) -> Result<(), tower_miss_guard::BoxError> {
/// # use tower_miss_guard::{Keyspace, table};
/// let shared = table::Connections::new(&pool);
/// let users = Keyspace::<i64>::for_table(&shared, "users", "id").await?.start()?;
/// let posts = Keyspace::<String>::for_table(&shared, "posts", "slug").await?.start()?;
/// # Ok(()) }
/// ```
///
/// The tables take turns, one statement at a time. A table that is locked gives up its turn, except
/// on SQLite. Neither connection is open while it is idle. Clones share them, and the keyspaces keep
/// them usable after this value is dropped.
#[derive(Clone)]
pub struct Connections {
    pub(super) dialect: &'static dyn Dialect,
    pub(super) calls: Session,
    pub(super) scans: Session,
    /// How long to wait at the start for a server that is starting too.
    pub(super) connect_timeout: Duration,
    pub(super) allows_materialized_views: bool,
    /// Tells a role that was always read-only from a primary that has been demoted.
    pub(super) was_writable: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    OneTable,
    ManyTables,
}

impl Connections {
    /// The connections are opened with the pool's options and `after_connect` hook, when they are
    /// needed. They are not taken from the pool, and they close with it.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new<DB: Database>(pool: &Pool<DB>) -> Self {
        Self::start(pool, Sharing::ManyTables)
    }

    /// [`new`](Self::new) for an app that has no sqlx 0.9 pool. The URL is as for
    /// [`for_table_at`](crate::Keyspace::for_table_at). It does not connect yet.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or is not for a database whose feature is on.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn from_url(url: &str) -> Result<Self, TableError> {
        Self::start_at(url, Sharing::ManyTables)
    }

    /// Lets the keyspaces that are made with the returned value read PostgreSQL's materialized views.
    ///
    /// Such a view lacks new rows until it is refreshed. So say this only if your handlers look
    /// their records up in the same view. To say it of one table among many, call it on a clone.
    #[must_use]
    pub fn handlers_read_materialized_views(self) -> Self {
        Self { allows_materialized_views: true, ..self }
    }

    fn start<DB: Database>(pool: &Pool<DB>, sharing: Sharing) -> Self {
        let is_shared: bool = sharing == Sharing::ManyTables;
        let call_timeout: Duration =
            if is_shared { SHARED_CALL_TIMEOUT } else { STATEMENT_TIMEOUT };
        Self {
            dialect: DB::DIALECT,
            calls: Session::start(pool, Limits { statement_timeout: call_timeout, is_shared }),
            scans: Session::start(pool, Limits { statement_timeout: STATEMENT_TIMEOUT, is_shared }),
            connect_timeout: pool.options().get_acquire_timeout(),
            allows_materialized_views: false,
            was_writable: Arc::default(),
        }
    }

    pub(super) fn start_at(url: &str, sharing: Sharing) -> Result<Self, TableError> {
        match url.split_once(':').map(|(scheme, _)| scheme) {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => Ok(Self::start(
                &lazy_pool::<sqlx::Postgres>(&without_unused_secrets(url))?,
                sharing,
            )),
            #[cfg(feature = "mysql")]
            Some("mysql" | "mariadb") => Ok(Self::start(&lazy_pool::<sqlx::MySql>(url)?, sharing)),
            #[cfg(feature = "sqlite")]
            Some("sqlite") => Ok(Self::start(&lazy_pool::<sqlx::Sqlite>(url)?, sharing)),
            _ => Err(TableError::UrlScheme),
        }
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connections").finish_non_exhaustive()
    }
}

fn lazy_pool<DB: Database>(url: &str) -> Result<Pool<DB>, TableError> {
    let options: PoolOptions<DB> = PoolOptions::new().acquire_timeout(URL_CONNECT_TIMEOUT);
    options.connect_lazy(url).map_err(|error| TableError::Connect(Arc::new(error)))
}
