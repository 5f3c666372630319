use std::sync::Arc;

use super::ResponseFuture;
use crate::guard::mount::{Mount, common_impls};

/// The service that [`ProtectLayer`](super::ProtectLayer) makes.
///
/// It is always ready, so limits and load shedding belong beneath it.
pub struct Protect<S, L> {
    pub(super) inner: S,
    pub(super) mount: Arc<Mount<L>>,
}

common_impls!(guard Protect);
common_impls!(service Protect);
