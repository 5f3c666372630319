use std::sync::Arc;

use super::ResponseFuture;
use crate::guard::mount::{Mount, common_impls};

/// The service that [`NegativeCacheLayer`](super::NegativeCacheLayer) makes.
///
/// It is always ready, so limits and load shedding belong beneath it.
pub struct NegativeCache<S, L> {
    pub(super) inner: S,
    pub(super) mount: Arc<Mount<L>>,
}

common_impls!(guard NegativeCache);
common_impls!(service NegativeCache);
