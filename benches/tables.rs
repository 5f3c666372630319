//! Builds a filter with `for_table`, beside one from a streamed `SELECT` of the same column.
//!
//! It starts its own server, and fails if either scan loses a key.

#[path = "../tests/support/servers/mod.rs"]
mod servers;
mod support;

use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, MySqlPool, PgPool, SqlitePool, query_scalar, raw_sql};
use tokio::runtime::Runtime;
use tower_miss_guard::{Filter, Key, KeySink, Keyspace, KeyspaceBuilder, NewKeys};
use uuid::Uuid;

use self::support::Heap;

const MB: f64 = 1e6;

#[derive(Parser)]
struct Args {
    #[arg(default_value = "postgres")]
    database: Database,
    #[arg(default_value = "integer")]
    key: KeyType,
    #[arg(default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    rows: u64,
    /// Pairs of scans, after one that weighs the heap.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Also time an `ALTER TABLE` during each kind of scan.
    #[arg(long)]
    migrate: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Database {
    Postgres,
    Mariadb,
    Sqlite,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum KeyType {
    Integer,
    /// 32 random characters.
    Text,
    /// Random.
    Uuid,
}

/// Statements that fill a table `t`, and leave it as routine maintenance would.
fn load(&Args { database, key, rows, .. }: &Args) -> Vec<String> {
    let of_key = |[integer, text, uuid]: [(&'static str, &'static str); 3]| match key {
        KeyType::Integer => integer,
        KeyType::Text => text,
        KeyType::Uuid => uuid,
    };
    match database {
        Database::Postgres => {
            let (column, id) =
                of_key([("bigint", "i"), ("text", "md5(i::text)"), ("uuid", "md5(i::text)::uuid")]);
            vec![
                format!(
                    "CREATE UNLOGGED TABLE t AS SELECT {id}::{column} AS id \
                     FROM (SELECT generate_series(1, {rows}) i) series"
                ),
                "SET maintenance_work_mem = '1GB'; ALTER TABLE t ADD PRIMARY KEY (id)".into(),
                "VACUUM ANALYZE t".into(),
            ]
        }
        Database::Mariadb => {
            let (column, id) = of_key([
                ("BIGINT", "seq"),
                ("VARCHAR(32)", "MD5(seq)"),
                ("BINARY(16)", "UNHEX(MD5(seq))"),
            ]);
            vec![
                format!("CREATE TABLE t (id {column} PRIMARY KEY)"),
                format!("INSERT INTO t SELECT {id} FROM seq_1_to_{rows} ORDER BY 1"),
                "ANALYZE TABLE t".into(),
            ]
        }
        Database::Sqlite => {
            let (column, id) = of_key([
                ("INTEGER", "i"),
                ("TEXT", "hex(randomblob(16))"),
                ("BLOB", "randomblob(16)"),
            ]);
            vec![
                format!("CREATE TABLE t (id {column} PRIMARY KEY)"),
                format!(
                    "WITH RECURSIVE series (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM series \
                     LIMIT {rows}) INSERT INTO t SELECT {id} FROM series ORDER BY 1"
                ),
            ]
        }
    }
}

/// Scans, and returns the keys in a second and the size of the filter.
async fn scan<K: Key>(builder: impl Future<Output = KeyspaceBuilder<K>>, rows: u64) -> (f64, f64) {
    let began = Instant::now();
    let keyspace = builder.await.start().expect("valid settings");
    keyspace.ready().await;
    let pace = rows as f64 / began.elapsed().as_secs_f64();
    let filter = keyspace.report().filter.expect("it has a filter");
    assert_eq!((filter.keys, filter.failed_rebuilds), (rows, 0));
    (pace, filter.bytes as f64)
}

/// How long a migration takes that begins a tenth of the way through a scan.
async fn migration_wait<K: Key>(
    builder: KeyspaceBuilder<K>,
    rows: u64,
    alter: impl Future,
) -> Duration {
    let keyspace = builder.start().expect("valid settings");
    let progress = || keyspace.report().filter.and_then(|filter| filter.scan_progress);
    while progress() < Some(rows / 10) && !keyspace.is_ready() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let began = Instant::now();
    alter.await;
    began.elapsed()
}

fn measure<K: Key>(
    runtime: &Runtime,
    args: &Args,
    paged: impl AsyncFn() -> KeyspaceBuilder<K>,
    streamed: impl Fn() -> Filter<K>,
    alter: impl AsyncFn(&str),
) {
    let &Args { database, key, rows, .. } = args;
    let streamed = async || Keyspace::builder("streamed").filter(streamed().expected_keys(rows));
    let ours = || runtime.block_on(scan(paged(), rows));
    let peer = || runtime.block_on(scan(streamed(), rows));
    // First, since freeing an earlier filter would be taken off the count.
    let heap = Heap::watch();
    let (_, filter_bytes) = ours();
    let peak = heap.peak();
    drop(heap);
    let mut ratios: Vec<_> = (0..args.rounds).map(|_| ours().0 / peer().0).collect();
    ratios.sort_by(f64::total_cmp);
    println!(
        "{database:?}, {rows} {key:?} keys: {:.2} times the streamed scan's pace (the median of \
         {ratios:.2?}); peak heap {:.2} times the filter's {:.1} MB",
        ratios[ratios.len() / 2],
        peak / filter_bytes,
        filter_bytes / MB,
    );
    if !args.migrate {
        return;
    }
    let (ours, peer) = runtime.block_on(async {
        let ours = migration_wait(paged().await, rows, alter("a")).await;
        (ours, migration_wait(streamed().await, rows, alter("b")).await)
    });
    println!("ALTER TABLE during the scan: {ours:.0?}, against {peer:.0?}");
}

/// A macro, since a function would need a page of sqlx's bounds.
macro_rules! run {
    ($runtime:expr, $args:expr, $pool:expr) => {{
        let pool = $runtime.block_on($pool).expect("the server is up");
        for sql in load($args) {
            $runtime.block_on(raw_sql(AssertSqlSafe(sql)).execute(&pool)).expect("the table loads");
        }
        match $args.key {
            KeyType::Integer => run!($runtime, $args, pool, i64),
            KeyType::Text => run!($runtime, $args, pool, String),
            KeyType::Uuid => run!($runtime, $args, pool, Uuid),
        }
    }};
    ($runtime:expr, $args:expr, $pool:ident, $key:ty) => {{
        let paged = async || Keyspace::for_table(&$pool, "t", "id").await.expect("the table fits");
        let streamed = || {
            let pool = $pool.clone();
            let stream = move |mut sink: KeySink<$key>| {
                let pool = pool.clone();
                async move {
                    let mut ids = query_scalar("SELECT id FROM t").fetch(&pool);
                    while let Some(id) = ids.try_next().await? {
                        sink.push(&id).await;
                    }
                    Ok::<_, sqlx::Error>(())
                }
            };
            Filter::bloom(stream, NewKeys::Announced)
        };
        let alter = async |column: &str| {
            let sql = AssertSqlSafe(format!("ALTER TABLE t ADD COLUMN {column} int"));
            // SQLite gives up after its busy timeout.
            if let Err(error) = raw_sql(sql).execute(&$pool).await {
                println!("the migration failed: {error}");
            }
        };
        measure($runtime, $args, paged, streamed, alter)
    }};
}

fn main() {
    let args = &Args::parse();
    let runtime = &Runtime::new().expect("a runtime");
    match args.database {
        Database::Postgres => {
            let server = servers::Postgres::start();
            run!(runtime, args, PgPool::connect(&server.url()));
        }
        Database::Mariadb => {
            let settings = [
                "--innodb-buffer-pool-size=2G",
                "--innodb-log-file-size=96M",
                "--sort-buffer-size=256M",
            ];
            let server = servers::MySql::start_with(&settings);
            run!(runtime, args, MySqlPool::connect(&format!("{}/test", server.url())));
        }
        Database::Sqlite => {
            let dir = tempfile::tempdir().expect("a directory");
            let url = format!("sqlite:{}/t.db?mode=rwc", dir.path().display());
            run!(runtime, args, SqlitePool::connect(&url));
        }
    }
}
