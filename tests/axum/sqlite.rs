//! Tables in SQLite, for the tests that start their keyspace with `for_table`.

use sqlx::SqlitePool;
use tower_miss_guard::table::TableKey;
use tower_miss_guard::{Keyspace, KeyspaceBuilder};

pub async fn database(statements: &'static str) -> SqlitePool {
    let pool: SqlitePool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    sqlx::raw_sql(statements).execute(&pool).await.unwrap();
    pool
}

/// No miss goes to the handler as a check, so each rejection is certain.
pub async fn keyspace<K: TableKey>(
    pool: &SqlitePool,
    table: &str,
    column: K::Columns<'_>,
) -> Keyspace<K> {
    let builder: KeyspaceBuilder<K> = Keyspace::for_table(pool, table, column).await.unwrap();
    let keyspace: Keyspace<K> =
        builder.adjust_filter(|filter| filter.check_one_in(0)).start().unwrap();
    keyspace.ready().await;
    keyspace
}
