//! Where a filter's keys come from.

use std::fmt;
use std::marker::PhantomData;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::sync::{mpsc, oneshot};

use crate::error::BoxError;
use crate::key::{Key, KeyBytes};

const BATCH_KEYS: usize = 32 * 1024;
const BATCH_BYTES: usize = 512 * 1024;

pub(crate) type Scan = Box<dyn Fn(Pipe) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

pub(crate) enum Origin {
    Scan(Scan),
    Fixed(Batch),
    Snapshot,
}

/// Where a [`Filter`](crate::Filter) gets all the keys that exist. For a database, use
/// [`scan`](Self::scan).
pub struct Source<K> {
    pub(super) origin: Origin,
    key: PhantomData<fn(K) -> K>,
}

impl<K: Key> Source<K> {
    fn new(origin: Origin) -> Self {
        Self { origin, key: PhantomData }
    }

    /// Calls `scan` each time the filter is built. It must push every key into the sink, and return
    /// `Ok` only if it saw them all. After an error the old filter stays, and the scan is retried.
    ///
    /// The future must be `Send` and must own what it uses. So clone the pool for each call, as below.
    /// `async move |sink| ..` and `move |sink| async move { .. }` cannot do that.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # use sqlx::PgPool;
    /// # use tower_miss_guard::{KeySink, Source};
    /// async fn scan_ids(pool: PgPool, mut sink: KeySink<i64>) -> sqlx::Result<()> {
    ///     let mut ids = sqlx::query_scalar("SELECT id FROM users").fetch(&pool);
    ///     while let Some(id) = ids.try_next().await? {
    ///         sink.push(&id).await;
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # fn source(pool: PgPool) -> Source<i64> {
    /// Source::scan(move |sink| scan_ids(pool.clone(), sink))
    /// # }
    /// ```
    pub fn scan<F, Fut, E>(scan: F) -> Self
    where
        F: Fn(KeySink<K>) -> Fut + Send + Sync + 'static, // Like `move |s| f(pool.clone(), s)`.
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>, // In a closure, name it: `Ok::<_, BoxError>(())`.
    {
        Self::new(Origin::Scan(Box::new(move |pipe| {
            let scan = scan(KeySink { pipe, key: PhantomData });
            scan.map_err(|error| error.into()).boxed()
        })))
    }

    /// Calls `open` each time the filter is built, and reads the stream to its end.
    ///
    /// The stream cannot borrow from the closure. If rustc says "lifetime may not live long enough",
    /// use [`scan`](Self::scan), whose future can own a pool or connection and borrow from it.
    pub fn stream<F, S, E>(open: F) -> Self
    where
        F: Fn() -> S + Send + Sync + 'static,
        S: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::scan(move |mut sink| {
            let keys = open().map(|key| key.map_err(Into::into));
            async move {
                let mut keys = pin!(keys);
                while let Some(key) = keys.next().await {
                    sink.push(&key?).await;
                }
                Ok::<_, BoxError>(())
            }
        })
    }

    /// A fixed list. The filter is built before `start` returns, and is never rebuilt.
    pub fn keys(keys: impl IntoIterator<Item = K>) -> Self {
        let mut batch = Batch::default();
        for key in keys {
            batch.push(&key);
        }
        Self::new(Origin::Fixed(batch))
    }

    /// No scan: the filter is whatever another process saves at
    /// [`Filter::snapshot`](crate::Filter::snapshot).
    #[cfg(feature = "snapshots")]
    pub fn snapshot_only() -> Self {
        Self::new(Origin::Snapshot)
    }
}

impl<K, F, Fut, E> From<F> for Source<K>
where
    K: Key,
    F: Fn(KeySink<K>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError>,
{
    fn from(scan: F) -> Self {
        Self::scan(scan)
    }
}

impl<K> fmt::Debug for Source<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

/// Takes the keys of one [scan](Source::scan). If you move it to another task, await that task before
/// the scan returns.
pub struct KeySink<K> {
    pipe: Pipe,
    key: PhantomData<fn(K) -> K>,
}

impl<K: Key> KeySink<K> {
    /// Adds a key, and waits if the filter's builder is behind.
    #[inline]
    pub async fn push(&mut self, key: &K) {
        if self.pipe.push(key) {
            // Reserving first loses no keys if this future is dropped.
            let room = self.pipe.full.reserve().await;
            let batch = self.pipe.batch.take();
            if let Ok(room) = room {
                room.send(batch);
            }
            tokio::task::yield_now().await;
        }
    }

    /// [`push`](Self::push) for a synchronous driver inside `spawn_blocking`.
    ///
    /// # Panics
    ///
    /// If it is called from async code.
    pub fn push_blocking(&mut self, key: &K) {
        if self.pipe.push(key) {
            // Fails only when the scan has been given up, and then the keys are not wanted.
            let _ = self.pipe.full.blocking_send(self.pipe.batch.take());
        }
    }
}

impl<K> fmt::Debug for KeySink<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeySink").field("keys", &self.pipe.pushed).finish()
    }
}

/// Encoded keys, back to back.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: KeyBytes,
    ends: Vec<usize>,
}

impl Batch {
    #[inline]
    fn push(&mut self, key: &impl Key) {
        key.encode(&mut self.bytes);
        self.ends.push(self.bytes.0.len());
    }

    /// Leaves an empty batch with room for as many keys.
    fn take(&mut self) -> Self {
        let mut next = Self::default();
        next.bytes.0.reserve_exact(self.bytes.0.len());
        next.ends.reserve_exact(self.ends.len());
        mem::replace(self, next)
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start: usize = 0;
        self.ends.iter().map(move |&end| {
            let key: &[u8] = &self.bytes.0[start..end];
            start = end;
            key
        })
    }
}

/// A [`KeySink`] without its type of key.
pub(crate) struct Pipe {
    pub(super) batch: Batch,
    /// Keys so far. Nothing else writes it.
    pub(super) pushed: Arc<AtomicU64>,
    /// Takes each batch that fills up.
    pub(super) full: mpsc::Sender<Batch>,
    /// Takes what is left when the pipe is dropped.
    pub(super) last: Option<oneshot::Sender<Batch>>,
}

impl Pipe {
    /// Whether the batch is now full.
    #[inline]
    fn push(&mut self, key: &impl Key) -> bool {
        self.batch.push(key);
        self.pushed.store(self.pushed.load(Relaxed) + 1, Relaxed);
        self.batch.ends.len() >= BATCH_KEYS || self.batch.bytes.0.len() >= BATCH_BYTES
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // After a panic keys may be missing, so the scan must not look complete.
        if !std::thread::panicking()
            && let Some(last) = self.last.take()
        {
            let _ = last.send(mem::take(&mut self.batch));
        }
    }
}
