use std::sync::Arc;

use tower_layer::Layer;

use super::HitRate;
use crate::guard::mount::{CloneService, Mount, common_impls};
use crate::keyspace::Keyspace;
use crate::lookup::Keyed;

/// Counts how calls end. See the [module](crate::hit_rate).
pub struct HitRateLayer<L> {
    mount: Arc<Mount<L>>,
}

impl<L: Keyed> HitRateLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        keyspace.running.core.counted.first();
        Self { mount: Mount::new(keyspace, lookup) }
    }
}

impl<S: CloneService, L> Layer<S> for HitRateLayer<L> {
    type Service = HitRate<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        HitRate { inner, mount: self.mount.around::<S>() }
    }
}

common_impls!(layer HitRateLayer);
