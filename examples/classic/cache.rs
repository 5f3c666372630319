//! The application's own cache, which holds only users that exist.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisResult};

const LIFETIME_SECS: u64 = 300;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Cache {
    client: Client,
    connection: Arc<ArcSwapOption<MultiplexedConnection>>,
}

impl Cache {
    /// Connects now, and again after any error.
    pub async fn open(url: &str) -> RedisResult<Self> {
        let cache = Self { client: Client::open(url)?, connection: Arc::default() };
        cache.connect().await?;
        Ok(cache)
    }

    pub async fn name(&self, id: i64) -> RedisResult<Option<String>> {
        self.run(Cmd::get(key(id))).await
    }

    pub async fn store(&self, id: i64, name: &str) -> RedisResult<()> {
        self.run(Cmd::set_ex(key(id), name, LIFETIME_SECS)).await
    }

    async fn run<T: FromRedisValue>(&self, command: Cmd) -> RedisResult<T> {
        let mut connection: MultiplexedConnection = match self.connection.load_full() {
            Some(connection) => Arc::unwrap_or_clone(connection),
            None => self.connect().await?,
        };
        let result: RedisResult<T> = command.query_async(&mut connection).await;
        if let Err(error) = &result {
            let was_connected: bool = self.connection.swap(None).is_some();
            if was_connected {
                tracing::warn!(%error, "the cache failed; PostgreSQL answers until it is back");
            }
        }
        result
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        self.connection.store(Some(Arc::new(connection.clone())));
        Ok(connection)
    }
}

fn key(id: i64) -> String {
    format!("user:{id}")
}
