use std::sync::Arc;

use super::ResponseFuture;
use crate::guard::mount::{Mount, common_impls};

/// The service that [`BloomGuardLayer`](super::BloomGuardLayer) makes.
///
/// It is always ready, so limits and load shedding belong beneath it.
pub struct BloomGuard<S, L> {
    pub(super) inner: S,
    pub(super) mount: Arc<Mount<L>>,
}

common_impls!(guard BloomGuard);
common_impls!(service BloomGuard);
