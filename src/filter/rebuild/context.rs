//! What a rebuild needs from the rest of the keyspace.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::clock::Moment;
use crate::error::BoxError;
use crate::filter::state::{FilterState, Loaded, NewKeys, View};

/// The other instances, as the change feed shows them.
pub(crate) trait Peers: Send + Sync {
    /// Where this instance stands in the feed, or `None` if it cannot reach it.
    fn position(&self) -> BoxFuture<'_, Option<String>>;

    /// Admits the keys that a scan begun at `position` may have been too early for.
    fn admit_before<'a>(&'a self, position: &'a str) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Admits the keys created since `position`, and says whether those are all of them.
    fn admit_since<'a>(&'a self, position: &'a str) -> BoxFuture<'a, Result<bool, BoxError>>;

    /// Waits until no other instance scans.
    fn wait_for_turn(&self) -> BoxFuture<'_, ()>;

    /// Keeps the others from scanning until the future is dropped.
    fn keep_turn(&self) -> BoxFuture<'_, Infallible>;

    fn end_turn(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Context {
    pub(crate) filter: Arc<FilterState>,
    pub(crate) peers: Option<Box<dyn Peers>>,
    /// Clears the negative cache. Under `NewKeys::AtRebuild`, nothing else tells it of new keys.
    pub(crate) forget_absences: Box<dyn Fn() + Send + Sync>,
}

impl Context {
    pub(super) fn now(&self) -> Moment {
        self.filter.env.clock.now()
    }

    pub(super) async fn keep_turn(&self) -> Infallible {
        match &self.peers {
            Some(peers) => peers.keep_turn().await,
            None => pending().await,
        }
    }

    pub(super) async fn end_turn(&self) {
        if let Some(peers) = &self.peers {
            peers.end_turn().await;
        }
    }

    pub(super) fn install(&self, loaded: Loaded) {
        let outgoing: Arc<View> = self.filter.install(loaded);
        if self.filter.new_keys == NewKeys::AtRebuild && outgoing.loaded.is_some() {
            (self.forget_absences)();
        }
        // Freeing a large set is slow.
        tokio::task::spawn_blocking(move || drop(outgoing));
    }
}
