use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::ResponseFuture;
use crate::guard::mount::{Mount, common_impls};
use crate::lookup::Lookup;

/// The service that [`HitRateLayer`](super::HitRateLayer) makes.
///
/// It is ready when the inner service is.
pub struct HitRate<S, L> {
    pub(super) inner: S,
    pub(super) mount: Arc<Mount<L>>,
}

impl<S, L, Req> Service<Req> for HitRate<S, L>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Response = L::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, L, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(&self.mount, &mut self.inner, request)
    }
}

common_impls!(service HitRate);
