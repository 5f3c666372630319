//! The layer that rejects missing keys, and its service.

use std::sync::Arc;

use super::config::Config;
pub use super::future::ResponseFuture;
use super::service::MissGuard;
use crate::keyspace::handle::Keyspace;
use crate::keyspace::stages::Stages;
use crate::lookup::Keyed;

/// The service that [`BloomGuardLayer`] makes.
pub type BloomGuard<S, L> = MissGuard<S, L>;

/// *Rejects* missing keys: it answers "not found" without calling the inner service.
///
/// It goes by the keyspace's [`Filter`](crate::Filter) and
/// [confirm query](crate::KeyspaceBuilder::confirm), and does nothing if there is neither. It stops
/// keys that never repeat, such as random ids. [`Keyspace::protect`] includes it.
///
/// ```
/// # use tower::{Layer, ServiceExt, service_fn};
/// # use tower_miss_guard::{BloomGuardLayer, BoxError, Filter, Keyspace, NewKeys, Source, plain};
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let filter = Filter::bloom(Source::keys([1, 2, 3]), NewKeys::Announced);
/// let users = Keyspace::<u64>::builder("users").filter(filter).start()?;
/// let storage = service_fn(async |_: u64| Ok::<_, BoxError>(Some("storage was asked")));
/// let find = BloomGuardLayer::new(&users, plain::option()).layer(storage);
///
/// assert_eq!(find.clone().oneshot(2).await?, Some("storage was asked"));
/// assert_eq!(find.oneshot(9).await?, None);
/// # Ok(()) }
/// ```
pub struct BloomGuardLayer<L>(Arc<Config<L>>);

impl<L: Keyed> BloomGuardLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        if !keyspace.state().can_reject() {
            tracing::warn!(
                ?keyspace,
                "`BloomGuardLayer` rejects nothing: give the keyspace a `filter` or `confirm`"
            );
        }
        Self(Config::new(keyspace, lookup, Stages { filter: true, ..Stages::NONE }))
    }
}

super::impl_layer!(BloomGuardLayer);
