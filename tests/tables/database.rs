//! One database of any of the three kinds, so that a test is written once.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use sqlx::{AssertSqlSafe, MySqlPool, PgPool, Row, SqlitePool, raw_sql};
use tempfile::TempDir;
use tokio::time::timeout;
use tower_miss_guard::table::{TableError, TableKey};
use tower_miss_guard::{Key, Keyspace, KeyspaceBuilder};

use crate::servers;
use crate::support::time::secs;
use crate::support::until;

/// Makes a test of an `async fn(Db)` for each database that is named.
macro_rules! test_on {
    ($test:ident: $($database:ident),*) => {
        mod $test {
            $(test_on!(@one $test $database);)*
        }
    };
    (@one $test:ident sqlite) => {
        #[tokio::test]
        async fn sqlite() {
            super::$test(crate::database::Db::sqlite().await).await;
        }
    };
    (@one $test:ident $database:ident) => {
        #[tokio::test]
        #[ignore = "needs a database server; run scripts/test"]
        async fn $database() {
            super::$test(crate::database::Db::$database().await).await;
        }
    };
}

/// Evaluates `$body` with whichever pool the database has.
macro_rules! with_pool {
    ($db:expr, $pool:ident => $body:expr) => {
        match &$db {
            $crate::database::Db::Postgres($pool, _) => $body,
            $crate::database::Db::MySql($pool, _) => $body,
            $crate::database::Db::Sqlite($pool, _) => $body,
        }
    };
}

pub enum Db {
    Postgres(PgPool, servers::Postgres),
    MySql(MySqlPool, servers::MySql),
    Sqlite(SqlitePool, TempDir),
}

impl Db {
    pub async fn postgres() -> Self {
        let server = servers::Postgres::start();
        Self::Postgres(PgPool::connect(&server.url()).await.unwrap(), server)
    }

    pub async fn mysql() -> Self {
        let server = servers::MySql::start();
        let root = MySqlPool::connect(&server.url()).await.unwrap();
        raw_sql("CREATE DATABASE app").execute(&root).await.unwrap();
        root.close().await;
        Self::MySql(MySqlPool::connect(&format!("{}/app", server.url())).await.unwrap(), server)
    }

    /// With a rollback journal, where a reader blocks writers.
    pub async fn sqlite() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/app.db?mode=rwc", dir.path().display());
        Self::Sqlite(SqlitePool::connect(&url).await.unwrap(), dir)
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres(_, server) => server.url(),
            Self::MySql(_, server) => format!("{}/app", server.url()),
            Self::Sqlite(_, dir) => format!("sqlite:{}/app.db", dir.path().display()),
        }
    }

    pub fn port(&self) -> &Arc<AtomicU16> {
        match self {
            Self::Postgres(_, server) => &server.port,
            Self::MySql(_, server) => &server.port,
            Self::Sqlite(..) => panic!("SQLite has no server"),
        }
    }

    /// One of this database's URLs, with the proxy's port in place of the server's.
    pub fn through(&self, proxy: &servers::Proxy, url: &str) -> String {
        url.replace(&format!(":{}/", self.port().load(SeqCst)), &format!(":{}/", proxy.port))
    }

    pub fn url_for(&self, user: &str) -> String {
        self.url().replacen(self.pick("//postgres@", "//root@", ""), &format!("//{user}@"), 1)
    }

    /// A URL for a role that reads every table, and whose connections can be counted.
    pub async fn guard_url(&self) -> String {
        self.run(self.pick(
            "CREATE USER guard IN ROLE pg_read_all_data",
            "CREATE USER guard@localhost; GRANT SELECT ON *.* TO guard@localhost",
            "SELECT 1",
        ))
        .await;
        self.pick(self.url_for("guard"), self.url_for("guard"), self.url())
    }

    /// The connections that were opened with [`guard_url`](Self::guard_url).
    pub async fn guard_connections(&self) -> u64 {
        self.number(self.pick(
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'guard'",
            "SELECT count(*) FROM information_schema.processlist WHERE user = 'guard'",
            "",
        ))
        .await
    }

    pub async fn until_the_guard_holds(&self, connections: u64) {
        let what = format!("the guard holds {connections} connections");
        until(&what, async || self.guard_connections().await == connections).await;
    }

    /// The one for this database.
    pub fn pick<T>(&self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres(..) => postgres,
            Self::MySql(..) => mysql,
            Self::Sqlite(..) => sqlite,
        }
    }

    pub async fn run(&self, sql: &str) {
        let ran =
            with_pool!(self, pool => raw_sql(AssertSqlSafe(sql)).execute(pool).await.map(drop));
        ran.unwrap_or_else(|error| panic!("{error}: {sql:.500}"));
    }

    /// The last value of the first row.
    pub async fn number(&self, sql: &str) -> u64 {
        let text: String = with_pool!(self, pool => {
            let row = raw_sql(AssertSqlSafe(sql)).fetch_one(pool).await.unwrap();
            row.get_unchecked(row.len() - 1)
        });
        text.parse().unwrap()
    }

    /// A table with a column `i`, from 1 to `count`, for after `FROM`.
    pub fn series(&self, count: u64) -> String {
        let digits = (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>();
        let places = 0..(count - 1).ilog10() + 1;
        let sum = places.clone().map(|place| format!("p{place}.d * {}", 10_u64.pow(place)));
        let tables = places.map(|place| format!("({}) p{place}", digits.join(" UNION ALL ")));
        let (sum, tables) =
            (sum.collect::<Vec<_>>().join(" + "), tables.collect::<Vec<_>>().join(", "));
        format!("(SELECT 1 + {sum} AS i FROM {tables} WHERE {sum} < {count}) series")
    }

    /// Creates `users`, with the ids from 1 to `count`.
    pub async fn create_users(&self, count: u64) {
        let id = self.pick("bigint", "bigint", "integer");
        self.run(&format!("CREATE TABLE users (id {id} PRIMARY KEY)")).await;
        self.run(&format!("INSERT INTO users SELECT i FROM {} ORDER BY i", self.series(count)))
            .await;
    }

    pub async fn builder<K: TableKey>(
        &self,
        table: &str,
        columns: K::Columns<'_>,
    ) -> Result<KeyspaceBuilder<K>, TableError> {
        with_pool!(self, pool => Keyspace::for_table(pool, table, columns).await)
    }

    pub async fn keyspace<K: TableKey>(&self, table: &str, columns: K::Columns<'_>) -> Keyspace<K> {
        let builder = self.builder(table, columns).await;
        scanned(builder.unwrap_or_else(|error| panic!("{table}: {error}"))).await
    }
}

/// Starts a keyspace and waits for its scan. Its filter has next to no false positives, and a busy
/// machine does not make its query time out, so its answers are exact.
pub async fn scanned<K: Key>(builder: KeyspaceBuilder<K>) -> Keyspace<K> {
    let builder = builder.max_wait(secs(30));
    ready(builder.adjust_filter(|filter| filter.false_positive_rate(1e-9)).start().unwrap()).await
}

pub async fn ready<K: Key>(keyspace: Keyspace<K>) -> Keyspace<K> {
    // A report takes too long to poll one for each of hundreds of keyspaces.
    until("the scan has ended", async || {
        let is_ready = timeout(secs(5), keyspace.ready()).await.is_ok();
        assert_eq!(keyspace.report().filter.unwrap().rebuild_error, None);
        is_ready
    })
    .await;
    keyspace
}

pub fn scanned_keys<K: Key>(keyspace: &Keyspace<K>) -> u64 {
    keyspace.report().filter.unwrap().keys
}

pub fn last_error<K: Key>(keyspace: &Keyspace<K>) -> Option<String> {
    keyspace.report().confirm.unwrap().last_error
}

/// Asks for all the keys at once, and expects the first kind to be served and the second not.
pub async fn assert_finds<K>(keyspace: &Keyspace<K>, existing: &[K], missing: &[K])
where
    K: Key + Clone + Debug + PartialEq,
{
    let found = keyspace.existing(missing.iter().chain(existing).cloned()).await;
    assert_eq!(last_error(keyspace), None, "in {}", keyspace.report().keyspace);
    assert_eq!(found, existing, "in {}", keyspace.report().keyspace);
}

pub async fn assert_unsure(users: &Keyspace<i64>, id: i64, because: &str) {
    assert!(users.may_exist(&id).await);
    assert!(last_error(users).unwrap().contains(because), "{:?}", last_error(users));
}

pub async fn until_it_rejects(users: &Keyspace<i64>) {
    until("it rejects", async || !users.may_exist(&-1).await).await;
}

pub fn strings<const N: usize>(texts: [&str; N]) -> [String; N] {
    texts.map(String::from)
}
