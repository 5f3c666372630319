//! One connection to the primary, made when needed and dropped at the first error.

use std::sync::Mutex;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::SentinelClient;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Pipeline, RedisResult};
use tokio::time::timeout;

use crate::error::BoxError;
use crate::key::secret_seed;
use crate::sync::lock;

/// Requests stop waiting much sooner. This only decides when a silent connection is replaced.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// How the primary is found.
pub(super) enum Deployment {
    Single(Client),
    Sentinel(SentinelClient),
    /// Set never to retry, so that no other node can answer on the same [`Connection`].
    Cluster(ClusterClient),
}

#[derive(Clone)]
enum Transport {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Transport {
    async fn open(deployment: &mut Deployment) -> RedisResult<Self> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(match deployment {
            Deployment::Single(client) => {
                Self::Node(client.get_multiplexed_async_connection_with_config(&config).await?)
            }
            Deployment::Sentinel(client) => {
                Self::Node(client.get_async_connection_with_config(&config).await?)
            }
            Deployment::Cluster(client) => Self::Cluster(client.get_async_connection().await?),
        })
    }

    async fn query<T: FromRedisValue>(&mut self, commands: &Pipeline) -> RedisResult<T> {
        match self {
            Self::Node(connection) => commands.query_async(connection).await,
            Self::Cluster(connection) => commands.query_async(connection).await,
        }
    }
}

#[derive(Clone)]
pub(super) struct Connection {
    transport: Transport,
    /// No other connection, of any process, has it.
    pub(super) id: u128,
    /// Whether the server runs `INFO` for this user inside a transaction.
    pub(super) has_info: bool,
}

pub(super) struct Connector {
    /// Locked while a connection is made, so that there is only one.
    deployment: tokio::sync::Mutex<Deployment>,
    current: Mutex<Option<Connection>>,
}

impl Connector {
    pub(super) fn new(deployment: Deployment) -> Self {
        Self { deployment: deployment.into(), current: Mutex::new(None) }
    }

    /// `stream` leads a cluster's client to the right node.
    pub(super) async fn connection(&self, stream: &str) -> Result<Connection, BoxError> {
        let mut deployment = self.deployment.lock().await;
        if let Some(connection) = lock(&self.current).clone() {
            return Ok(connection);
        }
        let open = async {
            let mut transport = Transport::open(&mut deployment).await?;
            let mut probe = on_primary(stream);
            probe.atomic().cmd("INFO").arg("replication");
            let has_info = transport.query::<()>(&probe).await.is_ok();
            Ok::<_, BoxError>(Connection { transport, id: random()?, has_info })
        };
        let connection =
            timeout(SILENCE_TIMEOUT, open).await.map_err(|_| "cannot connect in time")??;
        Ok(lock(&self.current).insert(connection).clone())
    }

    pub(super) async fn query<T: FromRedisValue>(
        &self,
        connection: &mut Connection,
        commands: &Pipeline,
    ) -> Result<T, BoxError> {
        let error = match timeout(SILENCE_TIMEOUT, connection.transport.query(commands)).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error.into(),
            Err(_) => "Redis does not answer".into(),
        };
        // After any error the primary may be elsewhere: a demoted one answers READONLY or MOVED.
        lock(&self.current).take_if(|current| current.id == connection.id);
        Err(error)
    }
}

/// A pipeline for reads that no replica can answer, because it begins with a write that changes
/// nothing. A routing strategy of our own would make a cluster's client send `READONLY`, which some
/// managed services refuse.
pub(super) fn on_primary(stream: &str) -> Pipeline {
    let mut commands = redis::pipe();
    commands.cmd("XTRIM").arg(stream).arg(&["MINID", "0"]).ignore();
    commands
}

pub(super) fn random() -> Result<u128, BoxError> {
    Ok(u128::from_le_bytes(secret_seed().map_err(|error| error.to_string())?))
}
