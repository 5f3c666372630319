//! Ids that come from a sequence, so that new ones need no announcement.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::clock::{Clock, Moment};
use crate::error::BoxError;
use crate::key::{EncodedKey, IntegerKey, parse_integer};

pub(crate) const POLL_EVERY: Duration = Duration::from_secs(1);
pub(crate) const STALE_AFTER: Duration = Duration::from_secs(3);

type Query = Box<dyn Fn() -> BoxFuture<'static, Result<Option<i128>, BoxError>> + Send + Sync>;

/// The settings of [`NewKeys::Increasing`](crate::NewKeys::Increasing).
pub struct Increasing<K> {
    pub(super) sequence: Sequence,
    key: PhantomData<fn(K) -> K>,
}

impl<K: IntegerKey> Increasing<K> {
    /// `highest` is a cheap query for the highest id in use, `None` for an empty table. It runs
    /// once a second and must read the primary. No id is rejected until it has returned one.
    pub fn new<F, Fut, E>(highest: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<K>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let number = |id: Result<Option<K>, E>| {
            let parse = |id| parse_integer(EncodedKey::new(&id).as_bytes()).ok_or("not an integer");
            Ok(id.map_err(Into::into)?.map(parse).transpose()?)
        };
        let query: Query = Box::new(move || highest().map(number).boxed());
        let sequence = Sequence { query, margin: 10_000, headroom: 100_000, polled: None.into() };
        Self { sequence, key: PhantomData }
    }

    /// How far below the scan's highest id a row may still appear, because its transaction was
    /// open or its session had ids cached. The default is 10,000.
    #[must_use]
    pub fn margin(mut self, ids: u64) -> Self {
        self.sequence.margin = ids;
        self
    }

    /// How far the sequence may run ahead of the highest id in three seconds. The default is
    /// 100,000.
    #[must_use]
    pub fn headroom(mut self, ids: u64) -> Self {
        self.sequence.headroom = ids;
        self
    }
}

impl<K> fmt::Debug for Increasing<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sequence { margin, headroom, .. } = &self.sequence;
        f.debug_struct("Increasing").field("margin", margin).field("headroom", headroom).finish()
    }
}

/// The id up to which a scan was complete. An empty table does not show where its sequence starts.
pub(crate) fn complete_up_to(highest: Option<i128>) -> i128 {
    highest.unwrap_or(i128::MIN)
}

#[derive(Clone, Copy)]
struct Polled {
    highest: Option<i128>,
    asked: Moment,
}

pub(crate) struct Sequence {
    query: Query,
    margin: u64,
    headroom: u64,
    polled: ArcSwapOption<Polled>,
}

impl Sequence {
    pub(crate) async fn poll(&self, clock: Clock) -> Result<Option<i128>, BoxError> {
        let asked = clock.now();
        let query = AssertUnwindSafe(async { (self.query)().await }).catch_unwind();
        let highest = query.await.map_err(|_| "the query panicked")??;
        self.polled.rcu(|last| {
            let last = last.as_deref().copied().unwrap_or(Polled { highest, asked });
            // Deleting the newest rows lowers the answer, but not the sequence.
            Some(Arc::new(Polled {
                highest: highest.max(last.highest),
                asked: asked.max(last.asked),
            }))
        });
        Ok(highest)
    }

    /// The lowest id that may be new to a scan that was complete up to `scanned`.
    pub(super) fn floor(&self, scanned: i128) -> i128 {
        scanned.saturating_sub(self.margin.into())
    }

    /// The ids that may be appearing right now, unless the last poll is stale.
    pub(super) fn live_range(&self, now: Moment) -> Option<RangeInclusive<i128>> {
        let polled = self.polled.load();
        let polled = polled.as_ref().filter(|polled| now.since(polled.asked) <= STALE_AFTER)?;
        Some(polled.highest.map_or(i128::MIN..=i128::MAX, |highest| {
            self.floor(highest)..=highest.saturating_add(self.headroom.into())
        }))
    }
}
