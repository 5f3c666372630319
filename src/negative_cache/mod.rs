//! Remembers "not found" for a short time, and lets concurrent lookups of an absent key share one.
//!
//! It suits data that changes fast, and missing keys that repeat.
//!
//! ```
//! use std::convert::Infallible;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_miss_guard::{Keyspace, NegativeCacheLayer, plain};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let users = Keyspace::<u64>::builder("users").start()?;
//! let storage = service_fn(async |_: u64| Ok::<Option<String>, Infallible>(None));
//! let find = NegativeCacheLayer::new(&users, plain::option()).layer(storage);
//!
//! for _ in 0..10 {
//!     assert_eq!(find.clone().oneshot(9).await?, None);
//! }
//! assert_eq!(users.report().negative_cache.stored, 1);
//! # Ok(()) }
//! ```

mod fill;
pub(crate) mod future;
mod layer;
mod service;

pub use self::future::ResponseFuture;
pub use self::layer::NegativeCacheLayer;
pub use self::service::NegativeCache;
