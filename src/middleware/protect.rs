//! The layer that [`Keyspace::protect`] returns, and its service.

use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;

use super::config::{CloneService, Config};
pub use super::future::ResponseFuture;
use super::service::MissGuard;
use crate::key::Key;
use crate::keyspace::handle::Keyspace;
use crate::keyspace::stages::Stages;
use crate::lookup::Keyed;

/// The service that [`ProtectLayer`] makes.
pub type Protect<S, L> = MissGuard<S, L>;

/// The layer that [`Keyspace::protect`] returns. The example on [`Keyspace`] uses it.
///
/// It behaves as [`HitRateLayer`](crate::HitRateLayer) around
/// [`BloomGuardLayer`](crate::BloomGuardLayer) around
/// [`NegativeCacheLayer`](crate::NegativeCacheLayer), but reads each request only once.
pub struct ProtectLayer<L>(Arc<Config<L>>);

impl<K: Key> Keyspace<K> {
    /// Returns a layer that counts lookups, rejects missing keys and remembers "not found".
    ///
    /// `lookup` says where the key is in a request. The [crate's page](crate#lookups) lists the kinds.
    /// Its key type must be this keyspace's `K`.
    ///
    /// A layer shares remembered answers with its clones only. So call this once for each router or
    /// service that you wrap, and not for each connection.
    pub fn protect<L>(&self, lookup: L) -> ProtectLayer<L>
    where
        L: Keyed<Key = K>, // The lookup and the keyspace must have the same key type.
    {
        ProtectLayer(Config::new(self, lookup, Stages::ALL))
    }
}

impl<S: CloneService, L> Layer<S> for ProtectLayer<L> {
    type Service = MissGuard<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        MissGuard::new(inner, &self.0)
    }
}

impl<L> Clone for ProtectLayer<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> fmt::Debug for ProtectLayer<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProtectLayer").field(&self.0).finish()
    }
}
