use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::ResponseFuture;
use crate::guard::mount::{Mount, common_impls};
use crate::lookup::Lookup;

/// The service that [`ProtectLayer`](super::ProtectLayer) makes.
///
/// It is always ready, so limits and load shedding belong beneath it.
pub struct Protect<S, L> {
    pub(super) inner: S,
    pub(super) mount: Arc<Mount<L>>,
}

impl<S, L, Req> Service<Req> for Protect<S, L>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Response = L::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, L, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        // Readying the inner service would take a permit that a short cut never gives back.
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(&self.mount, &self.inner, request)
    }
}

common_impls!(service Protect);
