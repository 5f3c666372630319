//! A change feed on a Redis stream.

mod link;
mod message;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionAddr, IntoConnectionInfo, Pipeline};

use self::link::Link;
use self::message::Position;
use super::{Change, ChangeFeed, FeedFuture, Member, Page, Receipt};
use crate::error::{BoxError, ConfigError};
use crate::key::secret_seed;

// Sent whole each time, so that no restart or `SCRIPT FLUSH` can lose them.
const APPEND: &str = concat!(include_str!("open.lua"), include_str!("append.lua"));
const READ: &str = concat!(include_str!("open.lua"), include_str!("read.lua"));
const TURN: &str = include_str!("turn.lua");
/// A page must arrive well within a lease, and Redis does nothing else while it makes one.
const PAGE_BYTES: usize = 128 * 1024;
const LOOK_BACK_ENTRIES: usize = 64;

type Entries = Vec<(String, Vec<Vec<u8>>)>;

/// A [`ChangeFeed`] on Redis 7 or Valkey, with two connections for each keyspace.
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
pub struct RedisFeed {
    commands: Link,
    /// Blocks on the stream, so nothing else can share it.
    follower: Link,
    prefix: String,
    max_len: u64,
}

impl RedisFeed {
    /// Takes a `redis://` or `rediss://` URL, with any user, password and database. It connects
    /// later, in the background.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        // The parser's own message may quote the URL, password and all.
        let invalid =
            |_| ConfigError::new("feed", "expected redis[s]://[[user]:password@]host[:port][/db]");
        let info = url.into_connection_info().map_err(invalid)?;
        // Announcements share a connection, and one must not wait for another's acknowledgement.
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Client::open(info).map(Self::from_client).map_err(invalid)
    }

    /// Takes a client of the `redis` crate, such as one with its own TLS certificates. Turn on
    /// `nodelay` in its TCP settings, as [`new`](Self::new) does.
    ///
    /// For TLS, `aws-lc-rs` becomes the process's `rustls` provider unless one is installed.
    pub fn from_client(client: Client) -> Self {
        if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let (commands, follower) = (Link::new(client.clone()), Link::new(client));
        Self { commands, follower, prefix: "miss-guard".into(), max_len: 100_000 }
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

    /// The braces put a keyspace's keys in one cluster slot.
    fn key(&self, member: &Member, part: &str) -> String {
        format!("{}:{{{}}}:{part}", self.prefix, member.keyspace)
    }

    /// Adds a call of a script that starts with `open.lua`.
    fn eval<'p>(
        &self,
        commands: &'p mut Pipeline,
        script: &str,
        member: &Member,
        lease: Duration,
    ) -> Result<&'p mut Pipeline, BoxError> {
        let fresh_epoch = u128::from_le_bytes(secret_seed().map_err(|error| error.to_string())?);
        let keys = [self.key(member, "stream"), self.key(member, "state")];
        let commands = commands.cmd("EVAL").arg(script).arg(2).arg(&keys);
        Ok(commands.arg(format!("{fresh_epoch:032x}")).arg(&member.id).arg(millis(lease)))
    }

    async fn page(
        &self,
        link: &Link,
        mut commands: Pipeline,
        member: &Member,
        from: Position,
        lease: Duration,
    ) -> Result<Page, BoxError> {
        let read = self.eval(&mut commands, READ, member, lease)?;
        read.arg(&from.epoch).arg(&from.id).arg(from.count).arg(PAGE_BYTES);
        let ((epoch, id, count, entries, intact, caught_up),): ((_, _, _, Entries, bool, _),) =
            link.run(&commands, member.lease).await?;
        let decode = |(_, words): &(_, Vec<_>)| {
            message::decode(words, &member.key_kind).unwrap_or_else(Change::gap)
        };
        let changes = entries.iter().map(decode).chain((!intact).then(Change::gap)).collect();
        Ok(Page { changes, position: Position { epoch, id, count }.to_string(), caught_up })
    }
}

fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl ChangeFeed for RedisFeed {
    fn append<'a>(&'a self, member: &'a Member, changes: &'a [Change]) -> FeedFuture<'a, Receipt> {
        Box::pin(async move {
            let mut commands = redis::pipe();
            self.eval(&mut commands, APPEND, member, member.lease)?.arg(self.max_len);
            for change in changes {
                let words = message::encode(change, &member.key_kind);
                commands.arg(words.len()).arg(words);
            }
            let ((epoch, id, count, unknown, known),) =
                self.commands.run(&commands, member.lease).await?;
            Ok(Receipt {
                position: Position { epoch, id, count }.to_string(),
                unknown_leases: Duration::from_millis(unknown),
                known_leases: Duration::from_millis(known),
            })
        })
    }

    fn is_applied<'a>(&'a self, member: &'a Member, position: &'a str) -> FeedFuture<'a, bool> {
        Box::pin(async move {
            let target: Position = position.parse()?;
            let mut commands = redis::pipe();
            commands.hgetall(self.key(member, "state"));
            let (state,): (HashMap<String, String>,) =
                self.commands.run(&commands, member.lease).await?;
            // After a restart or failover this may be an older copy, which lacks later leases.
            let appended = state.get("appended").and_then(|count| count.parse().ok());
            let is_current =
                state.get("epoch") == Some(&target.epoch) && appended >= Some(target.count);
            let has_applied = |id: &str| {
                let applied = state
                    .get(&format!("applied:{id}"))
                    .and_then(|text| text.parse::<Position>().ok());
                applied.is_some_and(|applied| {
                    applied.epoch == target.epoch && applied.count >= target.count
                })
            };
            let mut holders = state.keys().filter_map(|name| name.strip_prefix("lease:"));
            Ok(is_current && holders.all(has_applied))
        })
    }

    fn follow<'a>(
        &'a self,
        member: &'a Member,
        applied: Option<&'a str>,
        wait: Duration,
    ) -> FeedFuture<'a, Page> {
        Box::pin(async move {
            let from: Position = applied.map(str::parse).transpose()?.unwrap_or_default();
            // One round trip reports, waits and reads. The wait only says when to read.
            let mut commands = redis::pipe();
            if let Some(applied) = applied {
                commands
                    .hset(self.key(member, "state"), format!("applied:{}", member.id), applied)
                    .ignore();
                if !wait.is_zero() {
                    commands.cmd("XREAD").arg("COUNT").arg(1).arg("BLOCK").arg(millis(wait));
                    commands.arg("STREAMS").arg(self.key(member, "stream")).arg(&from.id).ignore();
                }
            }
            self.page(&self.follower, commands, member, from, member.lease).await
        })
    }

    fn read<'a>(&'a self, member: &'a Member, position: &'a str) -> FeedFuture<'a, Page> {
        // Another feed's position has no epoch here, so it reads as a gap.
        let from = position.parse().unwrap_or_default();
        Box::pin(self.page(&self.commands, redis::pipe(), member, from, Duration::ZERO))
    }

    fn look_back<'a>(
        &'a self,
        member: &'a Member,
        position: &'a str,
        span: Duration,
        visit: &'a mut (dyn FnMut(Change) + Send),
    ) -> FeedFuture<'a, ()> {
        Box::pin(async move {
            let Ok(end) = position.parse::<Position>() else { return Ok(()) };
            let mut start = end.millis().saturating_sub(millis(span)).to_string();
            loop {
                let mut commands = redis::pipe();
                commands
                    .cmd("XRANGE")
                    .arg(self.key(member, "stream"))
                    .arg(&start)
                    .arg(&end.id)
                    .arg("COUNT")
                    .arg(LOOK_BACK_ENTRIES);
                let (entries,): (Entries,) = self.commands.run(&commands, member.lease).await?;
                entries
                    .iter()
                    .filter_map(|(_, words)| message::decode(words, &member.key_kind))
                    .for_each(&mut *visit);
                let Some((last, _)) = entries.get(LOOK_BACK_ENTRIES - 1) else { return Ok(()) };
                start = format!("({last}");
            }
        })
    }

    fn scan_turn<'a>(&'a self, member: &'a Member, hold: Duration) -> FeedFuture<'a, bool> {
        Box::pin(async move {
            let mut commands = redis::pipe();
            commands
                .cmd("EVAL")
                .arg(TURN)
                .arg(1)
                .arg(self.key(member, "scan"))
                .arg(&member.id)
                .arg(millis(hold));
            let (taken,) = self.commands.run(&commands, member.lease).await?;
            Ok(taken)
        })
    }
}

impl fmt::Debug for RedisFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisFeed")
            .field("prefix", &self.prefix)
            .field("max_len", &self.max_len)
            .finish_non_exhaustive()
    }
}
