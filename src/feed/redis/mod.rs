//! A change feed on a Redis stream.

mod append;
mod connection;
mod message;
mod position;
mod pulse;
mod read;

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use redis::cluster::ClusterClientBuilder;
use redis::io::tcp::TcpSettings;
use redis::sentinel::SentinelClient;
use redis::{Client, FromRedisValue, IntoConnectionInfo, Pipeline, ProtocolVersion};

use self::connection::{Connector, Deployment, on_primary};
use self::position::Position;
use self::pulse::LastRead;
use super::{Change, ChangeFeed, FeedFuture, Member, Page};
use crate::error::{BoxError, ConfigError};

const LOOK_BACK_ENTRIES: usize = 64;

/// Each entry's id, and its *words*: field names and values, in turn.
type Entries = Vec<(String, Vec<Vec<u8>>)>;

/// A [`ChangeFeed`] on Redis 7 or later, or Valkey. It connects in the background, and then keeps
/// one connection.
///
/// ```no_run
/// use tower_miss_guard::{Keyspace, feed::RedisFeed};
///
/// # fn main() -> Result<(), tower_miss_guard::ConfigError> {
/// let users = Keyspace::<u64>::builder("users")
///     .feed(RedisFeed::new("redis://127.0.0.1:6379")?)
///     .start()?;
/// # Ok(()) }
/// ```
///
/// This crate chooses no TLS library. For `rediss://`, depend on the `redis` crate yourself and
/// turn on its feature `tokio-rustls-comp` or `tokio-native-tls-comp`.
pub struct RedisFeed {
    connector: Connector,
    last_read: Mutex<LastRead>,
    prefix: String,
    max_len: u64,
    max_bytes: u64,
}

impl RedisFeed {
    /// Takes a `redis://` or `rediss://` URL, with any user, password and database.
    ///
    /// # Errors
    ///
    /// If the URL is not valid, or is `rediss://` while the `redis` crate has no TLS feature on.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        // The parser's own message may quote the URL, password and all.
        let problem = "expected redis[s]://[[user]:password@]host[:port][/db]; rediss needs the \
                       feature `tokio-rustls-comp` or `tokio-native-tls-comp` of the `redis` crate";
        let invalid = |_| ConfigError::new("feed", problem);
        let info = url.into_connection_info().map_err(invalid)?;
        // Reads and appends share a connection, and neither must wait for the other's TCP ack.
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Client::open(info).map(Self::from_client).map_err(invalid)
    }

    /// Takes a client of the `redis` crate, such as one with its own TLS certificates. Turn on
    /// `nodelay` in its TCP settings, as [`new`](Self::new) does.
    pub fn from_client(client: Client) -> Self {
        Self::new_on(Deployment::Single(client))
    }

    /// Asks Redis Sentinel for the primary, and asks again after any error. Turn on `nodelay` in
    /// the TCP settings for the primary.
    ///
    /// ```
    /// use redis::io::tcp::TcpSettings;
    /// use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
    /// use tower_miss_guard::feed::RedisFeed;
    ///
    /// let sentinels = vec!["redis://10.0.0.1:26379", "redis://10.0.0.2:26379"];
    /// let primary = SentinelNodeConnectionInfo::default()
    ///     .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    /// let client =
    ///     SentinelClient::build(sentinels, "mymaster", Some(primary), SentinelServerType::Master)?;
    /// let feed = RedisFeed::from_sentinel(client);
    /// # Ok::<(), redis::RedisError>(())
    /// ```
    pub fn from_sentinel(client: SentinelClient) -> Self {
        Self::new_on(Deployment::Sentinel(client))
    }

    /// Uses Redis Cluster, and follows the keyspace's slot when it moves. Turn on `nodelay` in the
    /// TCP settings.
    ///
    /// ```
    /// use redis::cluster::ClusterClient;
    /// use redis::io::tcp::TcpSettings;
    /// use tower_miss_guard::feed::RedisFeed;
    ///
    /// let nodes = ClusterClient::builder(["redis://10.0.0.1:6379", "redis://10.0.0.2:6379"])
    ///     .tcp_settings(TcpSettings::default().set_nodelay(true));
    /// let feed = RedisFeed::from_cluster(nodes)?;
    /// # Ok::<(), tower_miss_guard::ConfigError>(())
    /// ```
    ///
    /// The feed must notice every change of node. So it turns off the client's retries and RESP3,
    /// with which the client would reconnect unseen, and reconnects by itself. It reads the primary
    /// even if the builder is set to read from replicas.
    ///
    /// # Errors
    ///
    /// If the builder has no nodes, or its settings disagree.
    pub fn from_cluster(nodes: ClusterClientBuilder) -> Result<Self, ConfigError> {
        let client = nodes.retries(0).use_protocol(ProtocolVersion::RESP2).build();
        let client = client.map_err(|error| ConfigError::new("feed", error))?;
        Ok(Self::new_on(Deployment::Cluster(client)))
    }

    fn new_on(deployment: Deployment) -> Self {
        Self {
            connector: Connector::new(deployment),
            last_read: Mutex::default(),
            prefix: "miss-guard".into(),
            max_len: 100_000,
            max_bytes: 64 << 20,
        }
    }

    /// Starts the names of the Redis keys, to keep deployments apart. The default is `miss-guard`.
    /// Braces in it would change the keys' cluster slot.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// About how many messages the stream keeps: 100,000 by default and never under 1,000. A
    /// snapshot is usable while the stream reaches back to it.
    #[must_use]
    pub fn max_len(self, messages: u64) -> Self {
        Self { max_len: messages.clamp(1000, u32::MAX.into()), ..self }
    }

    /// The most memory that the instances' messages take in Redis: 64 MiB by default and never
    /// under 4 MiB. Old messages are removed to keep to it, but the newest third always stays.
    #[must_use]
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: bytes.max(4 << 20), ..self }
    }

    /// The braces put a keyspace's keys in one cluster slot.
    fn key(&self, member: &Member, part: &str) -> String {
        format!("{}:{{{}}}:{part}", self.prefix, member.keyspace)
    }

    async fn query<T: FromRedisValue>(
        &self,
        member: &Member,
        commands: &Pipeline,
    ) -> Result<T, BoxError> {
        let mut connection = self.connector.connection(&self.key(member, "stream")).await?;
        self.connector.query(&mut connection, commands).await
    }
}

fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl ChangeFeed for RedisFeed {
    fn append<'a>(&'a self, member: &'a Member, changes: &'a [Change]) -> FeedFuture<'a, ()> {
        Box::pin(self.append_and_trim(member, changes))
    }

    fn read<'a>(&'a self, member: &'a Member, position: Option<&'a str>) -> FeedFuture<'a, Page> {
        Box::pin(self.page(member, position))
    }

    fn look_back<'a>(
        &'a self,
        member: &'a Member,
        position: &'a str,
        span: Duration,
        visit: &'a mut (dyn FnMut(Change) + Send),
    ) -> FeedFuture<'a, ()> {
        Box::pin(async move {
            let Ok(Position { id: end, .. }) = position.parse() else { return Ok(()) };
            let stream = self.key(member, "stream");
            let mut start = end.millis.saturating_sub(millis(span)).to_string();
            loop {
                let mut commands = on_primary(&stream);
                commands.cmd("XRANGE").arg(&stream).arg(&start).arg(end.to_string());
                commands.arg("COUNT").arg(LOOK_BACK_ENTRIES);
                let (entries,): (Entries,) = self.query(member, &commands).await?;
                for (_, words) in &entries {
                    if let Some(change) = message::decode(words, &member.key_kind) {
                        visit(change);
                    }
                }
                let Some((last, _)) = entries.get(LOOK_BACK_ENTRIES - 1) else { return Ok(()) };
                start = format!("({last}");
            }
        })
    }

    /// A turn that expires between the two steps only lets two instances scan at once.
    fn scan_turn<'a>(&'a self, member: &'a Member, hold: Duration) -> FeedFuture<'a, bool> {
        Box::pin(async move {
            let turn: String = self.key(member, "scan");
            let mut take: Pipeline = redis::pipe();
            take.cmd("SET")
                .arg(&turn)
                .arg(&[&member.id, "NX", "GET", "PX"])
                .arg(millis(hold).max(1));
            let (holder,): (Option<String>,) = self.query(member, &take).await?;
            if holder.as_ref() == Some(&member.id) {
                let mut keep = redis::pipe();
                self.query::<()>(member, keep.cmd("PEXPIRE").arg(&turn).arg(millis(hold))).await?;
            }
            Ok(holder.is_none_or(|holder| holder == member.id))
        })
    }
}

impl fmt::Debug for RedisFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisFeed")
            .field("prefix", &self.prefix)
            .field("max_len", &self.max_len)
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}
