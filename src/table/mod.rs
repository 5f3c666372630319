//! Keyspaces for SQL tables. [`Keyspace::for_table`] writes the scan and the confirm query.
//!
//! | Key | PostgreSQL | MySQL and MariaDB | SQLite |
//! |---|---|---|---|
//! | Any integer | `smallint`, `integer`, `bigint` | `TINYINT` to `BIGINT`, signed or not | `INTEGER` |
//! | `String` | `text`, `varchar`, `char`, `citext` | `CHAR`, `VARCHAR`, `TEXT`, or a binary type | `TEXT` |
//! | `Vec<u8>`, `Bytes` | `bytea` | `BINARY`, `VARBINARY`, `BLOB` | `BLOB` |
//! | `Uuid` | `uuid`, `bytea`, or a text type | `UUID`, `BINARY(16)`, or a text type | `BLOB` or `TEXT` |
//!
//! A tuple of these takes one column for each part. A domain counts as its base type. In a text
//! column, a `Uuid` is looked for in lower and upper case, with and without hyphens.

mod confirm;
mod dialect;
mod error;
mod key;
#[cfg(feature = "mysql")]
mod mysql;
mod name;
#[cfg(feature = "postgres")]
mod postgres;
mod scan;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;
mod target;
mod value;

use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;
use sqlx::pool::PoolOptions;

use self::confirm::Confirm;
use self::dialect::Dialect;
pub use self::error::TableError;
#[doc(hidden)]
pub use self::key::Newtype;
pub use self::key::TableKey;
use self::scan::Scan;
use self::session::Session;
use self::target::Target;
use crate::{Filter, Keyspace, KeyspaceBuilder, NewKeys};

/// sqlx tries a refused connection again for this long, which would be 30 s by default.
const URL_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A database that [`Keyspace::for_table`] can query: sqlx's `Postgres`, `MySql` or `Sqlite`.
#[diagnostic::on_unimplemented(
    message = "`for_table` cannot query `{Self}`",
    note = "turn on this crate's `postgres`, `mysql` or `sqlite` feature",
    note = "for a pool of another library or sqlx release, use `for_table_at` with the URL"
)]
pub trait Database: dialect::Driver {}

impl<K> Keyspace<K> {
    /// Begins a keyspace for the values of a column, with its scan, filter and confirm query set.
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// # async fn start(pool: sqlx::PgPool) -> Result<(), tower_miss_guard::BoxError> {
    /// # use tower_miss_guard::Keyspace;
    /// let users = Keyspace::<i64>::for_table(&pool, "users", "id").await?.start()?;
    ///
    /// let orders = Keyspace::<(i32, String)>::for_table(&pool, r#"shop."Order""#, ["shop", "code"])
    ///     .await?
    ///     .adjust_filter(|filter| filter.false_positive_rate(0.01))
    ///     .start()?;
    /// # Ok(()) }
    /// ```
    ///
    /// A key exists if `WHERE column = key` finds a row, by the column's own type and collation. The
    /// [`table`](crate::table) module lists the types. If your handler finds rows in another way, as
    /// with `lower(name) = lower($1)` or in a second table, name a view or write a
    /// [`confirm`](KeyspaceBuilder::confirm) query.
    ///
    /// Names are written as in that database's SQL, with quotes where it needs them. The keyspace is
    /// named after them, as in `users.id`, unless you give it a [name](KeyspaceBuilder::name).
    ///
    /// The keyspace takes no connection from `pool`, so busy handlers cannot starve it. It opens its
    /// own with the pool's options and `after_connect` hook: one, and a second during a scan. They
    /// close with the keyspace, the pool or the current runtime.
    ///
    /// # Errors
    ///
    /// If the table cannot be read, a column does not fit the key, or the answers could leave out rows,
    /// as on a replica or under row-level security. See [`TableError`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn for_table<DB: Database>(
        pool: &Pool<DB>,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError>
    where
        K: TableKey,
    {
        let target = Target::new(DB::Dialect::SYNTAX, table, &K::names(columns), K::KINDS)?;
        let target = Arc::new(target);
        let session = Session::start(pool, pool.options().get_idle_timeout());
        let dialect = DB::Dialect::inspect(&session, &target).await?;

        // Both are hints, and a role may be allowed to read a view but not to explain it.
        let rows = DB::Dialect::estimate_rows(&session, &target).await;
        let is_indexed = DB::Dialect::is_indexed(&session, &target).await.unwrap_or(true);
        if !is_indexed {
            tracing::warn!(
                table = target.table,
                columns = target.column_list(),
                "no index has these columns in this order, so the scan and the confirm query may \
                 read the whole table many times; create one, on a view's tables if this is a view"
            );
        }

        let scan = Arc::new(Scan::new(pool, target.clone(), is_indexed));
        let mut filter = Filter::bloom(move |sink| scan.clone().run(sink), NewKeys::Confirmed);
        if let Some(rows) = rows {
            // A key beyond the estimate costs over four times the memory of a spare place.
            filter = filter.expected_keys(rows.saturating_add(rows / 20));
        }
        let builder = Keyspace::builder(target.keyspace_name.clone()).filter(filter);
        let confirm = Arc::new(Confirm::new(session, target, dialect));
        Ok(builder.confirm_exactly(
            DB::STATEMENTS_PER_FETCH,
            move |keys| confirm.clone().existing(keys),
            || {},
        ))
    }

    /// [`for_table`](Self::for_table) for an app that has no sqlx 0.9 pool, such as one on Diesel.
    ///
    /// ```
    /// # async fn start() -> Result<(), tower_miss_guard::BoxError> {
    /// # use tower_miss_guard::Keyspace;
    /// let url = std::env::var("DATABASE_URL")?;
    /// let users = Keyspace::<i64>::for_table_at(&url, "users", "id").await?.start()?;
    /// # Ok(()) }
    /// ```
    ///
    /// The URL begins with `postgres:`, `postgresql:`, `mysql:`, `mariadb:` or `sqlite:`, and is read by
    /// sqlx. For TLS, depend on sqlx 0.9 with one of its `tls-` features.
    ///
    /// # Errors
    ///
    /// Those of `for_table`, or if the URL is not for a database whose feature is on.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn for_table_at(
        url: &str,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError>
    where
        K: TableKey,
    {
        match url.split_once(':').map(|(scheme, _)| scheme) {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                Self::for_table(&lazy_pool::<sqlx::Postgres>(url)?, table, columns).await
            }
            #[cfg(feature = "mysql")]
            Some("mysql" | "mariadb") => {
                Self::for_table(&lazy_pool::<sqlx::MySql>(url)?, table, columns).await
            }
            #[cfg(feature = "sqlite")]
            Some("sqlite") => {
                Self::for_table(&lazy_pool::<sqlx::Sqlite>(url)?, table, columns).await
            }
            _ => Err(TableError::UrlScheme),
        }
    }
}

fn lazy_pool<DB: Database>(url: &str) -> Result<Pool<DB>, TableError> {
    let options = PoolOptions::new().acquire_timeout(URL_CONNECT_TIMEOUT);
    options.connect_lazy(url).map_err(TableError::Connect)
}
