//! The handle that users hold.

use std::fmt;
use std::marker::PhantomData;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::select_all;
use tokio::runtime::Handle;
use tokio::sync::futures::Notified;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tracing::Instrument;

use super::announce::{Announcement, Announcer};
use super::report::Report;
use super::state::KeyspaceState;
use crate::checks::RunningWrite;
use crate::error::RebuildError;
use crate::feed::Action;
use crate::key::{EncodedKey, Key};
use crate::outcome::{AlarmState, Mode};

/// What the handles and layers of a keyspace keep alive. Dropping it stops the background tasks.
pub(crate) struct Running {
    pub(crate) state: Arc<KeyspaceState>,
    pub(super) runtime: Handle,
    pub(super) _tasks: JoinSet<()>,
}

/// What is known about one kind of record, such as users by id. `K` is the type of its [`Key`].
///
/// Make one at start-up with [`builder`](Self::builder). Then put [`protect`](Self::protect) around a
/// service, or call [`find`](Self::find) around a query.
///
/// Clones are cheap and share everything, so one keyspace can serve several routes and protocols.
/// Its background tasks stop when the last clone and the last layer made from it are dropped.
///
/// ```
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_miss_guard::{BoxError, Filter, Keyspace, NewKeys, Source, plain};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # async fn existing(mut ids: Vec<i64>) -> Result<Vec<i64>, BoxError> { ids.retain(|&id| id <= 100); Ok(ids) }
/// # async fn load_user(id: i64) -> Result<Option<i64>, BoxError> { Ok((id <= 100).then_some(id)) }
/// let users = Keyspace::<i64>::builder("users")
///     .confirm(existing)
///     .filter(Filter::bloom(Source::keys(1..=100), NewKeys::Confirmed))
///     .start()?;
/// let service = users.protect(plain::option()).layer(service_fn(load_user));
///
/// assert!(service.clone().oneshot(7).await?.is_some());
/// assert!(service.oneshot(4004).await?.is_none());
/// # Ok(()) }
/// ```
pub struct Keyspace<K> {
    pub(crate) running: Arc<Running>,
    key: PhantomData<fn(K) -> K>,
}

impl<K: Key> Keyspace<K> {
    pub(super) fn new(running: Running) -> Self {
        Self { running: Arc::new(running), key: PhantomData }
    }

    pub(crate) fn state(&self) -> &Arc<KeyspaceState> {
        &self.running.state
    }

    fn announcer(&self) -> Announcer<'_> {
        Announcer::new(self.state(), Duration::ZERO)
    }

    /// Announces that a record now exists. Call it after the commit. With a confirm query you need not.
    ///
    /// It takes effect in this process at once. Once the future returns `Ok`, no request that starts
    /// later is told that the key is missing, here or on any instance that shares the feed.
    ///
    /// If a client hangs up while your commit is running, the handler is dropped and the key is
    /// never announced. [`creating`](Self::creating) prevents that.
    ///
    /// ```
    /// # use tower_miss_guard::{BoxError, Filter, Keyspace, NewKeys, Source};
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// let filter = Filter::bloom(Source::keys(1..=100), NewKeys::Announced);
    /// let users = Keyspace::<i64>::builder("users").filter(filter).start()?;
    ///
    /// users.created(&101).await?;
    /// assert!(users.may_exist(&101).await);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn created(&self, key: &K) -> Announcement {
        self.announcer().keys(Action::Created, [EncodedKey::new(key)]).send()
    }

    /// Announces many keys, as [`created`](Self::created) does for one. Use it after an import.
    ///
    /// If the keys that wait to be sent to the feed pass 64 MiB (over a million ids), they are dropped
    /// and every instance rebuilds its filter instead.
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn created_all(&self, keys: impl IntoIterator<Item = K>) -> Announcement {
        self.announcer()
            .keys(Action::Created, keys.into_iter().map(|key| EncodedKey::new(&key)))
            .send()
    }

    /// Runs `write`, and then announces the key that `key_of` reads from its result.
    ///
    /// Both run on a task of their own, which goes on if the caller is dropped. So `write` cannot
    /// borrow: move a clone of your pool into it.
    ///
    /// ```
    /// # use tower_miss_guard::Keyspace;
    /// # async fn insert_user(_: &sqlx::PgPool, _: &str) -> sqlx::Result<i64> { Ok(7) }
    /// # async fn f(users: Keyspace<i64>, pool: &sqlx::PgPool, name: String) -> sqlx::Result<()> {
    /// let pool = pool.clone();
    /// let id = users.creating(async move { insert_user(&pool, &name).await }, |id| *id).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `write`, and then nothing is announced. An announcement that fails is counted
    /// and retried, and you still get the write's result.
    ///
    /// # Panics
    ///
    /// If the write panics, or the keyspace's runtime has shut down.
    pub fn creating<T, E, W, F>(
        &self,
        write: W,
        key_of: F,
    ) -> impl Future<Output = Result<T, E>> + Send + use<K, T, E, W, F>
    where
        W: Future<Output = Result<T, E>> + Send + 'static, // Move clones into `async move { .. }`.
        F: FnOnce(&T) -> K + Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        let keyspace: Self = self.clone();
        let running_write: Option<RunningWrite> =
            self.state().stored().map(|stored| stored.checks.write_began());
        let write_and_announce = async move {
            let written: T = write.await?;
            let announcement: Announcement = keyspace.created(&key_of(&written));
            drop(running_write);
            // A failure is logged and counted, and the write stands.
            let _ = announcement.await;
            Ok(written)
        };
        let task: JoinHandle<Result<T, E>> =
            self.running.runtime.spawn(write_and_announce.in_current_span());
        async move { task.await.unwrap_or_else(|failed| resume_unwind(failed.into_panic())) }
    }

    /// Forgets every remembered "not found" for this key, and stores none from lookups that are
    /// running. Call it when a record becomes visible to more callers, as when a draft is published.
    /// Unlike [`created`](Self::created), it does not add the key to the filter.
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn invalidate(&self, key: &K) -> Announcement {
        self.announcer().keys(Action::Invalidate, [EncodedKey::new(key)]).send()
    }

    /// Does what [`invalidate`](Self::invalidate) does, for every key.
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn clear(&self) -> Announcement {
        self.announcer().clear().send()
    }

    /// Waits until every announcement has reached the feed, including those that returned an error.
    ///
    /// Await it, under a timeout, before the process exits. Otherwise other instances go on answering
    /// "not found" for the keys that were still queued.
    pub async fn drained(&self) {
        if let Some(feed) = self.state().feed() {
            feed.outbox.drained().await;
        }
    }

    /// Whether the filter, if any, can be trusted, and the feed, if any, is caught up.
    pub fn is_ready(&self) -> bool {
        self.state().readiness().is_ok()
    }

    /// Waits until [`is_ready`](Self::is_ready). Failed scans are retried for ever, so put a
    /// timeout around this if start-up must not hang. Serving need not wait for it.
    pub async fn ready(&self) {
        loop {
            // These are made first, so that no wake-up is lost between the test and the wait.
            let mut readied: Vec<Pin<Box<Notified<'_>>>> = Vec::new();
            if let Some(filter) = &self.state().filter {
                readied.push(Box::pin(filter.readied.notified()));
            }
            if let Some(feed) = self.state().feed() {
                readied.push(Box::pin(feed.readied.notified()));
            }
            if self.is_ready() {
                return;
            }
            select_all(readied).await;
        }
    }

    /// Rebuilds the filter from a scan that begins after this call. The future ends when the filter is
    /// in use and its snapshot, if any, is saved. Dropping the future does not stop the scan.
    ///
    /// # Errors
    ///
    /// If there is nothing to scan, the scan fails, or the snapshot cannot be saved. See
    /// [`RebuildError`].
    pub fn rebuild(&self) -> impl Future<Output = Result<(), RebuildError>> + Send + use<K> {
        let request = self.state().filter.as_ref().map(|filter| filter.rebuilds.request());
        async move { request.ok_or(RebuildError::NoSource)?.await }
    }

    /// Accepts the [snapshot](crate::Filter::snapshot) that this keyspace has refused for having under
    /// half the keys of its filter. It is loaded within about 2 seconds, in this process only.
    ///
    /// With no such snapshot this does nothing, so it never accepts a file that comes later.
    #[cfg(feature = "snapshots")]
    pub fn accept_snapshot(&self) {
        if let Some(filter) = &self.state().filter {
            filter.accept_snapshot();
        }
    }

    /// Makes every instance on the feed forget every "not found" and rebuild its filter. Call it after
    /// an import, or any other change whose keys were not announced. With no feed, it does that here.
    ///
    /// When the future returns `Ok`, no request that starts later is told that one of those keys is
    /// missing. The instances then scan in turn, and each filter rejects nothing until its scan ends.
    ///
    /// # Errors
    ///
    /// Only with a feed that cannot be reached. See [`Announcement`].
    pub fn rebuild_everywhere(&self) -> Announcement {
        self.announcer().resync().send()
    }

    /// Changes the [`Mode`], in this process only.
    pub fn set_mode(&self, mode: Mode) {
        self.state().mode.store(mode as usize, Relaxed);
    }

    /// The current counts, rates, health and advice.
    pub fn report(&self) -> Report {
        Report::of(self.state()).0
    }

    /// Returns a receiver that sees each change in the state of the [`Alarm`](crate::Alarm).
    pub fn alarm(&self) -> watch::Receiver<AlarmState> {
        self.state().observer.alarm.subscribe()
    }

    /// Brings the `metrics` recorder up to date. This happens once a second anyway; call it before
    /// rendering a scrape that must be exact.
    #[cfg(feature = "metrics")]
    pub fn export_metrics(&self) {
        super::metrics::export(self.state());
    }
}

impl<K> Clone for Keyspace<K> {
    fn clone(&self) -> Self {
        Self { running: self.running.clone(), key: PhantomData }
    }
}

impl<K> fmt::Debug for Keyspace<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyspace").field(&self.running.state.name).finish()
    }
}
