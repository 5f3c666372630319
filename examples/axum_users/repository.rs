//! The tables `users` and `tokens`. This knows nothing of HTTP, and of the guard only how to list ids.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::TryStreamExt;
use serde::Serialize;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tower_miss_guard::KeySink;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const SQLITE_BUSY: &str = "5";

/// The SHA-256 of a bearer token. The token itself is never stored.
pub type TokenDigest = [u8; 32];

#[derive(Serialize)]
pub struct User {
    pub id: u64,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("an id must be from 0 to {}", i64::MAX)]
    IdOutOfRange,
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[derive(Clone)]
pub struct Repository {
    pub pool: SqlitePool,
    /// SQLite has one writer at a time, and writes that wait should not take the readers' connections.
    write_turn: Arc<Mutex<()>>,
    queries: Arc<AtomicU64>,
}

impl Repository {
    pub async fn open(path: &Path) -> sqlx::Result<Self> {
        let options: SqliteConnectOptions = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(BUSY_TIMEOUT);
        let pool: SqlitePool = connect(&options).await?;
        Ok(Self { pool, write_turn: Arc::default(), queries: Arc::default() })
    }

    pub async fn create_users_table(&self) -> sqlx::Result<()> {
        let create: &str = "CREATE TABLE IF NOT EXISTS users(id INTEGER PRIMARY KEY, name TEXT)";
        sqlx::query(create).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn create_tokens_table(&self) -> sqlx::Result<()> {
        let create: &str =
            "CREATE TABLE IF NOT EXISTS tokens(sha256 BLOB PRIMARY KEY, user_id INTEGER NOT NULL)";
        sqlx::query(create).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn is_empty(&self) -> sqlx::Result<bool> {
        sqlx::query_scalar("SELECT NOT EXISTS (SELECT 1 FROM users)").fetch_one(&self.pool).await
    }

    /// Fills an empty table. It is one statement, so of processes that start together one does it.
    pub async fn seed(&self, users: u32) -> sqlx::Result<()> {
        let seed: &str = "WITH RECURSIVE ids(id) AS (
                        SELECT 1 WHERE ?1 > 0 AND NOT EXISTS (SELECT 1 FROM users)
                        UNION ALL SELECT id + 1 FROM ids WHERE id < ?1)
                    INSERT INTO users SELECT id, 'user ' || id FROM ids";
        sqlx::query(seed).bind(users).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn find(&self, id: u64) -> Result<Option<User>, Error> {
        // SQLite's integers are signed, so no row has a larger id.
        let Ok(row_id) = i64::try_from(id) else { return Ok(None) };
        self.queries.fetch_add(1, Relaxed);
        let select = sqlx::query_scalar("SELECT coalesce(name, '') FROM users WHERE id = ?");
        let name: Option<String> = select.bind(row_id).fetch_optional(&self.pool).await?;
        Ok(name.map(|name| User { id, name }))
    }

    /// The id of the user who has this token.
    pub async fn owner_of(&self, token: &TokenDigest) -> sqlx::Result<Option<u64>> {
        self.queries.fetch_add(1, Relaxed);
        let select = sqlx::query_scalar("SELECT user_id FROM tokens WHERE sha256 = ?");
        select.bind(token.as_slice()).fetch_optional(&self.pool).await
    }

    /// How many times SQLite has been queried for one user or one token.
    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }

    pub async fn insert(self, name: String) -> Result<User, Error> {
        let _turn = self.write_turn.lock().await;
        // Not `RETURNING` with `fetch_one`: SQLite yields that row before it commits, and nobody
        // may be told of the id until after the commit.
        let insert = sqlx::query("INSERT INTO users(name) VALUES (?)").bind(&name);
        let row_id: i64 = insert.execute(&self.pool).await?.last_insert_rowid();
        Ok(User { id: row_id.try_into().map_err(|_| Error::IdOutOfRange)?, name })
    }

    pub async fn replace(self, user: User) -> Result<User, Error> {
        let row_id: i64 = i64::try_from(user.id).map_err(|_| Error::IdOutOfRange)?;
        let _turn = self.write_turn.lock().await;
        let replace = sqlx::query("INSERT OR REPLACE INTO users(id, name) VALUES (?, ?)");
        replace.bind(row_id).bind(&user.name).execute(&self.pool).await?;
        Ok(user)
    }

    /// For `--new-keys announced`. An error discards the scan, so a part is never taken for the whole.
    pub async fn scan_ids(self, mut sink: KeySink<u64>) -> sqlx::Result<()> {
        let mut ids = sqlx::query_scalar("SELECT id FROM users WHERE id >= 0").fetch(&self.pool);
        while let Some(id) = ids.try_next().await? {
            sink.push(&id).await;
        }
        Ok(())
    }
}

/// Switching a new file to WAL ignores the busy timeout when two processes try at once.
async fn connect(options: &SqliteConnectOptions) -> sqlx::Result<SqlitePool> {
    let deadline: Instant = Instant::now() + BUSY_TIMEOUT;
    loop {
        match SqlitePool::connect_with(options.clone()).await {
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(SQLITE_BUSY) && Instant::now() < deadline =>
            {
                sleep(Duration::from_millis(20)).await;
            }
            connected => return connected,
        }
    }
}
