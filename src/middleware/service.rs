//! The service that every layer makes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tower_service::Service;

use super::config::{CloneService, Config};
use super::future::ResponseFuture;
use crate::lookup::Lookup;

/// The service that each of this crate's layers makes. Its error type is the inner service's.
///
/// If [`HitRateLayer`](crate::HitRateLayer) made it, it is ready when the inner service is. If any
/// other layer made it, it is always ready, and waits for the inner service only when a request needs
/// it. So put concurrency limits and load shedding beneath it. Once a request has found that the inner
/// service fails to become ready, `poll_ready` returns that error for as long as it lasts.
pub struct MissGuard<S, L> {
    inner: S,
    config: Arc<Config<L>>,
}

impl<S, L> MissGuard<S, L> {
    pub(super) fn new(inner: S, config: &Config<L>) -> Self
    where
        S: CloneService,
    {
        Self { inner, config: config.for_service::<S>() }
    }

    /// Borrows the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Borrows the inner service mutably.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, L, Req> Service<Req> for MissGuard<S, L>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Response = L::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, L, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if !self.config.stages.protects() {
            return self.inner.poll_ready(cx);
        }
        // Readying the inner service would take a permit that a guard's own answer never gives back.
        // So it is asked only after it has failed a request, and then through a clone.
        if self.config.inner_has_failed.load(Relaxed)
            && self.inner.clone().poll_ready(cx)?.is_ready()
        {
            self.config.inner_has_failed.store(false, Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.config.clone(), &mut self.inner, request)
    }
}

impl<S: Clone, L> Clone for MissGuard<S, L> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), config: self.config.clone() }
    }
}

impl<S: fmt::Debug, L> fmt::Debug for MissGuard<S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MissGuard").field(&self.config).field(&self.inner).finish()
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, L> tonic::server::NamedService for MissGuard<S, L> {
    const NAME: &'static str = S::NAME;
}
