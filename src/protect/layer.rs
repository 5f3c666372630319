use std::sync::Arc;

use tower_layer::Layer;

use super::Protect;
use crate::guard::mount::{CloneService, Mount, common_impls};
use crate::key::Key;
use crate::keyspace::Keyspace;
use crate::lookup::Keyed;

/// Counts, filters and remembers. See the [module](crate::protect).
pub struct ProtectLayer<L> {
    mount: Arc<Mount<L>>,
}

impl<K: Key> Keyspace<K> {
    /// All three layers, for the requests that `lookup` reads. The keyspace needs no filter.
    pub fn protect<L: Keyed<Key = K>>(&self, lookup: L) -> ProtectLayer<L> {
        ProtectLayer { mount: Mount::new(self, lookup) }
    }
}

impl<S: CloneService, L> Layer<S> for ProtectLayer<L> {
    type Service = Protect<S, L>;

    fn layer(&self, inner: S) -> Self::Service {
        Protect { inner, mount: self.mount.around::<S>() }
    }
}

common_impls!(layer ProtectLayer);
