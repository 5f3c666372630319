//! `Keyspace::for_table` and its other forms.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::confirm::Confirm;
use super::connections::{Connect, Connections, Sharing};
use super::error::TableError;
use super::inspector::Inspector;
use super::key::TableKey;
use super::scan::Scan;
use super::session::Session;
use super::target::Target;
use super::trial::{Tried, try_table};
use crate::{Filter, Keyspace, KeyspaceBuilder, NewKeys};

/// How often `for_table` tries a server that is starting.
const START_GAP: Duration = Duration::from_millis(250);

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
    /// `database` is a sqlx pool. The keyspace takes no connection from it, so busy handlers cannot
    /// starve it. It opens its own with the pool's options and `after_connect` hook: one during a scan,
    /// and one for the confirm query, which closes after 10 idle seconds. For many tables, give shared
    /// [`Connections`] in place of the pool.
    ///
    /// This inspects the table, runs the confirm statement once, and logs a warning if its plan is
    /// slow. It waits for a server that is starting, up to the pool's `acquire_timeout`.
    ///
    /// # Errors
    ///
    /// If the table cannot be read, a column does not fit the key, or the answers could leave out rows,
    /// as on a replica or under row-level security. See [`TableError`]. To start all the same, use
    /// [`for_table_lazy`](Self::for_table_lazy).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub async fn for_table(
        database: &impl Connect,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError>
    where
        K: TableKey,
    {
        let inspector: Arc<Inspector> = inspector::<K>(database.connections(), table, columns)?;
        // A shared connection for scans may be busy for minutes.
        let session: &Session = &inspector.connections.calls;
        let tried: Tried = try_until_started(&inspector, session).await?;
        // Or a fleet that starts together would hold one connection for each of its tables.
        if !session.is_shared() {
            session.release().await;
        }
        Ok(builder(inspector, Some(tried)))
    }

    /// [`for_table`](Self::for_table) that does not wait for the database, like sqlx's `connect_lazy`.
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// # fn start(pool: sqlx::PgPool) -> Result<(), tower_miss_guard::BoxError> {
    /// # use tower_miss_guard::Keyspace;
    /// let users = Keyspace::<i64>::for_table_lazy(&pool, "users", "id")?.start()?;
    /// # Ok(()) }
    /// ```
    ///
    /// The keyspace tries the table at least every 10 s, and rejects nothing until the table has passed
    /// the same inspection. So the app can start while the database is down, or before its migrations.
    /// Meanwhile a warning is logged, and the [report](Self::report) has the cause in
    /// `filter.rebuild_error`, and in `confirm.last_error` once the query has been called.
    ///
    /// # Errors
    ///
    /// Only if a name is malformed.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn for_table_lazy(
        database: &impl Connect,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError>
    where
        K: TableKey,
    {
        Ok(builder(inspector::<K>(database.connections(), table, columns)?, None))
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
    /// sqlx. For TLS, depend on sqlx 0.9 with one of its `tls-` features. For many tables, give
    /// [`Connections::from_url`] to `for_table`.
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
        Self::for_table(&Connections::start_at(url, Sharing::OneTable)?, table, columns).await
    }

    /// [`for_table_lazy`](Self::for_table_lazy) from a URL, which is as for
    /// [`for_table_at`](Self::for_table_at).
    ///
    /// # Errors
    ///
    /// If a name or the URL is malformed, or the URL is not for a database whose feature is on.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn for_table_at_lazy(
        url: &str,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError>
    where
        K: TableKey,
    {
        Self::for_table_lazy(&Connections::start_at(url, Sharing::OneTable)?, table, columns)
    }
}

fn inspector<K: TableKey>(
    connections: Connections,
    table: &str,
    columns: K::Columns<'_>,
) -> Result<Arc<Inspector>, TableError> {
    let target: Target =
        Target::new(connections.dialect.syntax(), table, &K::names(columns), K::KINDS)?;
    Ok(Arc::new(Inspector::new(target, connections)))
}

async fn try_until_started(inspector: &Inspector, session: &Session) -> Result<Tried, TableError> {
    let began: Instant = Instant::now();
    loop {
        let has_time: bool = began.elapsed() < inspector.connections.connect_timeout;
        match try_table(inspector, session).await {
            Err(error) if has_time && error.may_be_starting() => sleep(START_GAP).await,
            tried => return tried,
        }
    }
}

fn builder<K: TableKey>(inspector: Arc<Inspector>, tried: Option<Tried>) -> KeyspaceBuilder<K> {
    let scan: Arc<Scan> = Arc::new(Scan::new(inspector.clone(), tried.is_some()));
    let mut filter: Filter<K> =
        Filter::bloom(move |sink| scan.clone().run(sink), NewKeys::Confirmed);
    if let Some(Tried { rows: Some(rows), .. }) = tried {
        // A key beyond the estimate costs over four times the memory of a spare place.
        filter = filter.expected_keys(rows.saturating_add(rows / 20));
    }
    let confirm: Arc<Confirm> = Arc::new(Confirm::new(inspector.clone()));
    let calls: Session = inspector.connections.calls.clone();
    Keyspace::builder(inspector.target.keyspace_name.clone()).filter(filter).confirm_exactly(
        inspector.connections.dialect.statements_per_call(),
        move |keys| confirm.clone().call(keys),
        // The handlers may have moved to a new primary.
        move || calls.reconnect(),
    )
}
