use std::sync::Arc;

use tower_layer::Layer;

use super::BloomGuard;
use crate::guard::mount::{CloneService, Mount, common_impls};
use crate::keyspace::Keyspace;
use crate::lookup::Keyed;

/// Rejects keys that the keyspace's filter knows are absent. See the [module](crate::bloom_guard).
pub struct BloomGuardLayer<L> {
    mount: Arc<Mount<L>>,
}

impl<L: Keyed> BloomGuardLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        if keyspace.running.core.filter.is_none() {
            tracing::warn!(
                ?keyspace,
                "`BloomGuardLayer` rejects nothing: give the keyspace a `filter`"
            );
        }
        Self { mount: Mount::new(keyspace, lookup) }
    }
}

impl<S: CloneService, L> Layer<S> for BloomGuardLayer<L> {
    type Service = BloomGuard<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        BloomGuard { inner, mount: self.mount.around::<S>() }
    }
}

common_impls!(layer BloomGuardLayer);
