//! What a layer hands to its services.

use std::any::TypeId;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::keyspace::core::Core;
use crate::keyspace::{Keyspace, Running};
use crate::lookup::Keyed;

/// A service that the layers can wrap: any that is `Clone`.
///
/// The guards report ready at once, and ready a clone of the inner service only when they need it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone` to go beneath these layers",
    label = "this service is not `Clone`",
    note = "derive `Clone` for it, or put `tower::buffer::BufferLayer` between it and these layers"
)]
pub trait CloneService: Clone + 'static {}

#[diagnostic::do_not_recommend]
impl<S: Clone + 'static> CloneService for S {}

/// A keyspace and a lookup. Each `layer()` call gets its own, on its own cache lines, so that
/// services on different cores do not share a reference count.
#[repr(align(128))]
pub(crate) struct Mount<L> {
    pub(crate) core: Arc<Core>,
    pub(crate) lookup: Arc<L>,
    /// Services or lookups of different types never share an answer.
    pub(crate) service: u64,
    running: Arc<Running>,
}

fn with_type<T: 'static>(hash: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((hash, TypeId::of::<T>()))
}

impl<L> Mount<L> {
    pub(crate) fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Arc<Self>
    where
        L: Keyed,
    {
        let (running, service) = (keyspace.running.clone(), with_type::<L>(0));
        Arc::new(Self { core: running.core.clone(), lookup: Arc::new(lookup), service, running })
    }

    pub(crate) fn around<S: 'static>(&self) -> Arc<Self> {
        Arc::new(Self {
            core: self.core.clone(),
            lookup: self.lookup.clone(),
            service: with_type::<S>(self.service),
            running: self.running.clone(),
        })
    }
}

impl<L> fmt::Debug for Mount<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyspace").field(&self.core.name).finish()
    }
}

/// The traits that the layers' types implement alike, with no needless bound on the lookup.
macro_rules! common_impls {
    (layer $layer:ident) => {
        impl<L> Clone for $layer<L> {
            fn clone(&self) -> Self {
                Self { mount: self.mount.clone() }
            }
        }

        impl<L> std::fmt::Debug for $layer<L> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($layer)).field(&self.mount).finish()
            }
        }
    };
    (service $service:ident) => {
        impl<S: Clone, L> Clone for $service<S, L> {
            fn clone(&self) -> Self {
                Self { inner: self.inner.clone(), mount: self.mount.clone() }
            }
        }

        impl<S: std::fmt::Debug, L> std::fmt::Debug for $service<S, L> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($service)).field(&self.mount).field(&self.inner).finish()
            }
        }

        #[cfg(feature = "tonic")]
        impl<S: tonic::server::NamedService, L> tonic::server::NamedService for $service<S, L> {
            const NAME: &'static str = S::NAME;
        }
    };
    (guard $guard:ident) => {
        impl<S, L, Req> tower::Service<Req> for $guard<S, L>
        where
            S: tower::Service<Req> + Clone,
            L: crate::lookup::Lookup<Req, S::Response, S::Error>,
        {
            type Response = L::Response;
            type Error = S::Error;
            type Future = ResponseFuture<S, L, Req>;

            #[inline]
            fn poll_ready(
                &mut self,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), S::Error>> {
                // Readying the inner service would take a permit that a short cut never gives back.
                std::task::Poll::Ready(Ok(()))
            }

            #[inline]
            fn call(&mut self, request: Req) -> Self::Future {
                ResponseFuture::new(&self.mount, &self.inner, request)
            }
        }
    };
    (future $future:ident) => {
        impl<S, L, Req> std::fmt::Debug for $future<S, L, Req>
        where
            S: tower::Service<Req>,
            L: crate::lookup::Lookup<Req, S::Response, S::Error>,
        {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($future)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use common_impls;
