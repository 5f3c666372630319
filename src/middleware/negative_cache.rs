//! The layer that remembers "not found", and its service.

use std::sync::Arc;

use super::config::Config;
pub use super::future::ResponseFuture;
use super::service::MissGuard;
use crate::keyspace::handle::Keyspace;
use crate::keyspace::stages::Stages;
use crate::lookup::Keyed;

/// The service that [`NegativeCacheLayer`] makes.
pub type NegativeCache<S, L> = MissGuard<S, L>;

/// Remembers the inner service's "not found" for a
/// [short time](crate::KeyspaceBuilder::negative_ttl), and replays it to equal requests.
///
/// It stops missing keys that repeat, such as dead links. Equal requests that arrive together share one
/// "not found". With a confirm query it stores no answer: it remembers which keys were missing, and
/// asks the query about those.
/// [`Keyspace::protect`] includes it.
///
/// A layer shares its answers with its clones only. So make it once, not for each connection.
///
/// ```
/// # use tower::{Layer, ServiceExt, service_fn};
/// # use tower_miss_guard::{BoxError, Keyspace, NegativeCacheLayer, plain};
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let users = Keyspace::<u64>::builder("users").start()?;
/// let storage = service_fn(async |_: u64| Ok::<Option<String>, BoxError>(None));
/// let find = NegativeCacheLayer::new(&users, plain::option()).layer(storage);
///
/// assert_eq!(find.oneshot(9).await?, None);
/// assert_eq!(users.report().negative_cache.stored, 1);
/// # Ok(()) }
/// ```
pub struct NegativeCacheLayer<L>(Arc<Config<L>>);

impl<L: Keyed> NegativeCacheLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        Self(Config::new(keyspace, lookup, Stages { cache: true, ..Stages::NONE }))
    }
}

super::impl_layer!(NegativeCacheLayer);
