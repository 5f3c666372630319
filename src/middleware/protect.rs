//! The layer that [`Keyspace::protect`] returns, and its service.

use std::sync::Arc;

use super::config::Config;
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
/// [`NegativeCacheLayer`](crate::NegativeCacheLayer) around
/// [`MissLimitLayer`](crate::MissLimitLayer), but reads each request only once.
pub struct ProtectLayer<L>(Arc<Config<L>>);

impl<K: Key> Keyspace<K> {
    /// Returns a layer that counts lookups, rejects missing keys, remembers "not found", and puts
    /// unknown keys through the [miss limit](crate::MissLimitLayer).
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

super::impl_layer!(ProtectLayer);
