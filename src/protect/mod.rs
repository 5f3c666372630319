//! The three layers as one, which [`Keyspace::protect`](crate::Keyspace::protect) gives.
//!
//! It behaves as [`HitRateLayer`](crate::HitRateLayer) around
//! [`BloomGuardLayer`](crate::BloomGuardLayer) around
//! [`NegativeCacheLayer`](crate::NegativeCacheLayer), but reads each request only once.

mod future;
mod layer;
mod service;

pub use self::future::ResponseFuture;
pub use self::layer::ProtectLayer;
pub use self::service::Protect;
