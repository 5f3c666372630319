//! One service and one future. The public layers choose the stages that it runs.

pub mod bloom_guard;
pub mod hit_rate;
pub mod miss_limit;
pub mod negative_cache;
pub mod protect;

pub(crate) mod config;
mod exchange;
pub(crate) mod future;
mod guarded;
mod nesting;
mod protocol;
pub(crate) mod service;
mod write;

/// What the layers have in common. Each is a tuple struct around an `Arc<Config<L>>`.
macro_rules! impl_layer {
    ($layer:ident) => {
        impl<S: super::config::CloneService, L> tower_layer::Layer<S> for $layer<L> {
            type Service = MissGuard<S, L>;

            fn layer(&self, inner: S) -> Self::Service {
                MissGuard::new(inner, &self.0)
            }
        }

        impl<L> Clone for $layer<L> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<L> std::fmt::Debug for $layer<L> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($layer)).field(&self.0).finish()
            }
        }
    };
}

use impl_layer;
