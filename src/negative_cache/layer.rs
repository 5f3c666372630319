use std::sync::Arc;

use tower_layer::Layer;

use super::NegativeCache;
use crate::guard::mount::{CloneService, Mount, common_impls};
use crate::keyspace::Keyspace;
use crate::lookup::Keyed;

/// Remembers "not found". See the [module](crate::negative_cache).
pub struct NegativeCacheLayer<L> {
    mount: Arc<Mount<L>>,
}

impl<L: Keyed> NegativeCacheLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        Self { mount: Mount::new(keyspace, lookup) }
    }
}

impl<S: CloneService, L> Layer<S> for NegativeCacheLayer<L> {
    type Service = NegativeCache<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        NegativeCache { inner, mount: self.mount.around::<S>() }
    }
}

common_impls!(layer NegativeCacheLayer);
