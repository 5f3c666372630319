//! The users in PostgreSQL.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool, Result, query, query_scalar};

#[derive(Clone)]
pub struct Table {
    pub pool: PgPool,
}

impl Table {
    pub async fn open(url: &str, seed: u32) -> Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        // A pool would retry a wrong address, and then report only that it timed out.
        prepare(PgConnection::connect_with(&options).await?, seed).await?;
        let pool = PgPoolOptions::new().max_connections(16).acquire_timeout(Duration::from_secs(5));
        Ok(Self { pool: pool.connect_lazy_with(options) })
    }

    pub async fn name(&self, id: i64) -> Result<Option<String>> {
        query_scalar("SELECT name FROM users WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.pool)
            .await
    }

    pub async fn insert(&self, name: &str) -> Result<i64> {
        let insert = query_scalar("INSERT INTO users (name) VALUES ($1) RETURNING id");
        insert.bind(name).fetch_one(&self.pool).await
    }
}

async fn prepare(mut connection: PgConnection, seed: u32) -> Result<()> {
    let mut setup = connection.begin().await?;
    // Copies that start together take turns.
    query("SELECT pg_advisory_xact_lock(hashtext('users'))").execute(&mut *setup).await?;
    let create = "CREATE TABLE IF NOT EXISTS users
        (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL)";
    query(create).execute(&mut *setup).await?;
    let is_empty: bool =
        query_scalar("SELECT NOT EXISTS (SELECT FROM users)").fetch_one(&mut *setup).await?;
    if is_empty {
        let fill = "INSERT INTO users (name) SELECT 'user ' || n FROM generate_series(1, $1) n";
        query(fill).bind(i64::from(seed)).execute(&mut *setup).await?;
    }
    setup.commit().await?;
    connection.close().await
}
