//! A connection that is made when needed and dropped at the first sign of trouble.

use std::sync::Mutex;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Pipeline, RedisResult};

use crate::sync::lock;

pub(super) struct Link {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Link {
    pub(super) fn new(client: Client) -> Self {
        Self { client, connection: Mutex::new(None) }
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        commands: &Pipeline,
        lease: Duration,
    ) -> RedisResult<T> {
        let cached = lock(&self.connection).clone();
        let mut connection = match cached {
            Some(connection) => connection,
            None => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(lease * 2))
                    .set_response_timeout(Some(lease));
                let fresh =
                    self.client.get_multiplexed_async_connection_with_config(&config).await?;
                lock(&self.connection).get_or_insert(fresh).clone()
            }
        };
        // After any error the address may lead elsewhere: a demoted primary answers READONLY.
        commands.query_async(&mut connection).await.inspect_err(|_| *lock(&self.connection) = None)
    }
}
