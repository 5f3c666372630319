//! Carries announcements between instances, so that none calls a key missing that another has created.
//!
//! A change feed is an ordered log that every instance shares. A writer appends to it and returns.
//! Before an instance answers "not found" by itself, the request waits for a read of the log that
//! began after the request did. One read serves all the requests that are waiting.
//!
//! `RedisFeed` (feature `redis`) is such a log. Implement [`ChangeFeed`] for another.

pub(crate) mod connection;
pub(crate) mod follow;
pub(crate) mod health;
mod link;
pub(crate) mod outbox;
#[cfg(feature = "redis")]
mod redis;

use std::future::ready;
use std::time::Duration;

use futures::future::BoxFuture;

#[cfg(feature = "redis")]
pub use self::redis::RedisFeed;
use crate::error::BoxError;

/// What the methods of a [`ChangeFeed`] return.
pub type FeedFuture<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// A log of changes that the instances of a keyspace share.
///
/// A *position* is a place in the log, written as a short text of the feed's choosing. Snapshots
/// store one. Any future may be dropped halfway, and a call that fails is tried again. Errors are
/// logged, so keep secrets out of them.
///
/// This log lives in memory, and so joins the keyspaces of one process:
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use tower_miss_guard::feed::{Change, ChangeFeed, FeedFuture, Member, Page};
///
/// #[derive(Clone, Default)]
/// struct MemoryFeed(Arc<Mutex<Vec<Change>>>);
///
/// impl ChangeFeed for MemoryFeed {
///     fn append<'a>(&'a self, _: &'a Member, changes: &'a [Change]) -> FeedFuture<'a, ()> {
///         self.0.lock().unwrap().extend_from_slice(changes);
///         Box::pin(async { Ok(()) })
///     }
///
///     fn read<'a>(&'a self, _: &'a Member, position: Option<&'a str>) -> FeedFuture<'a, Page> {
///         Box::pin(async move {
///             let log = self.0.lock().unwrap();
///             let start = position.map_or(Ok(log.len()), str::parse)?;
///             let changes = log.get(start..).map_or(vec![Change::gap()], <[_]>::to_vec);
///             Ok(Page::new(changes, log.len().to_string(), true))
///         })
///     }
/// }
/// ```
pub trait ChangeFeed: Send + Sync + 'static {
    /// Adds changes to the end of the log, in order. Adding them twice does no harm.
    ///
    /// # Errors
    ///
    /// If they may not all be in the log.
    fn append<'a>(&'a self, member: &'a Member, changes: &'a [Change]) -> FeedFuture<'a, ()>;

    /// Returns the changes after `position`, this member's own too, without waiting for new ones.
    /// With no position, it returns no changes and the position of the end of the log.
    ///
    /// A page that is [`caught_up`](Page::caught_up) must reach past every change whose append
    /// succeeded before this call began. Otherwise a record that exists can be called missing.
    ///
    /// # Errors
    ///
    /// If the log cannot be read. A position that the log does not know is no error, but a
    /// [gap](Change::gap).
    fn read<'a>(&'a self, member: &'a Member, position: Option<&'a str>) -> FeedFuture<'a, Page>;

    /// Visits the changes made in the `span` before `position`, as far as the log still has them.
    /// A scan that began at `position` on a lagging replica may have missed their keys.
    ///
    /// The default visits none, which is right if scans read the primary.
    ///
    /// # Errors
    ///
    /// If the log cannot be read.
    fn look_back<'a>(
        &'a self,
        member: &'a Member,
        position: &'a str,
        span: Duration,
        visit: &'a mut (dyn FnMut(Change) + Send),
    ) -> FeedFuture<'a, ()> {
        let _ = (member, position, span, visit);
        Box::pin(ready(Ok(())))
    }

    /// Takes or keeps, for `hold`, the one turn to scan storage, and says whether this member has
    /// it. A zero `hold` gives it back.
    ///
    /// The default always says yes, so instances may scan at the same time.
    ///
    /// # Errors
    ///
    /// If the feed cannot be reached.
    fn scan_turn<'a>(&'a self, member: &'a Member, hold: Duration) -> FeedFuture<'a, bool> {
        let _ = (member, hold);
        Box::pin(ready(Ok(true)))
    }
}

/// One running keyspace, as its feed knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// The keyspace's name. Members with one name share a log.
    pub keyspace: String,
    /// The [`Key::kind`](crate::Key::kind) of its keys.
    pub key_kind: String,
    /// Unique to this member.
    pub id: String,
    /// Its [`feed_timeout`](crate::KeyspaceBuilder::feed_timeout). A feed that has answered nobody
    /// for this long should add a [gap](Change::gap), as writers have stopped waiting for it.
    pub timeout: Duration,
}

impl Member {
    /// A member with these parts, for testing a feed. A keyspace makes its own.
    pub fn new(keyspace: &str, key_kind: &str, id: &str, timeout: Duration) -> Self {
        Self { keyspace: keyspace.into(), key_kind: key_kind.into(), id: id.into(), timeout }
    }
}

/// What a [`Change`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// The keys exist now.
    Created,
    /// Forget that the keys were missing.
    Invalidate,
    /// Forget every "not found".
    Clear,
    /// Changes were lost: forget every "not found" and rebuild the filter.
    Resync,
}

/// One message in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// What to do.
    pub action: Action,
    /// Encoded keys, for the actions that have them.
    pub keys: Vec<Vec<u8>>,
    /// How long to store no "not found" for the keys, as their write may still commit.
    pub hold: Duration,
}

impl Change {
    /// A change with these parts.
    pub fn new(action: Action, keys: Vec<Vec<u8>>, hold: Duration) -> Self {
        Self { action, keys, hold }
    }

    /// Stands in a [`Page`] for whatever was lost or could not be read.
    pub fn gap() -> Self {
        Self::new(Action::Resync, Vec::new(), Duration::ZERO)
    }
}

/// A stretch of the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The changes in order, with [`Change::gap`] unless the feed can prove that none up to
    /// `position` is missing. A later page is too late to say so.
    pub changes: Vec<Change>,
    /// The position after the last of them.
    pub position: String,
    /// Whether that is the end of the log.
    pub caught_up: bool,
}

impl Page {
    /// A page with these parts.
    pub fn new(changes: Vec<Change>, position: String, caught_up: bool) -> Self {
        Self { changes, position, caught_up }
    }
}
