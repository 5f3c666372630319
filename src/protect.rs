//! The usual stack of three.

use std::sync::Arc;

use tower_layer::Layer;

use crate::bloom_guard::{BloomGuard, BloomGuardLayer};
use crate::guard::mount::{CloneService, Mount, common_impls};
use crate::hit_rate::{HitRate, HitRateLayer};
use crate::key::Key;
use crate::keyspace::Keyspace;
use crate::lookup::Keyed;
use crate::negative_cache::{NegativeCache, NegativeCacheLayer};

/// The service that [`ProtectLayer`] makes.
pub type Protect<S, L> = HitRate<BloomGuard<NegativeCache<S, L>, L>, L>;

/// [`HitRateLayer`], [`BloomGuardLayer`] and [`NegativeCacheLayer`], in that order from the outside.
pub struct ProtectLayer<L> {
    mount: Arc<Mount<L>>,
}

impl<K: Key> Keyspace<K> {
    /// All three layers, for the requests that `lookup` reads. With no filter, the middle one
    /// passes everything.
    pub fn protect<L: Keyed<Key = K>>(&self, lookup: L) -> ProtectLayer<L> {
        ProtectLayer { mount: Mount::new(self, lookup) }
    }
}

impl<S: CloneService, L: 'static> Layer<S> for ProtectLayer<L> {
    type Service = Protect<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        let cached = NegativeCacheLayer { mount: self.mount.clone() }.layer(inner);
        let filtered = BloomGuardLayer { mount: self.mount.clone() }.layer(cached);
        HitRateLayer { mount: self.mount.clone() }.layer(filtered)
    }
}

common_impls!(layer ProtectLayer);
