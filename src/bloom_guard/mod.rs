//! Rejects keys that a filter knows are absent.
//!
//! It suits large sets that change slowly, and missing keys that never repeat. The filter belongs
//! to the [`Keyspace`](crate::Keyspace); see [`Filter`](crate::Filter).
//!
//! ```
//! use std::convert::Infallible;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_miss_guard::{BloomGuardLayer, Filter, Keyspace, NewKeys, Source, plain};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let users = Keyspace::<u64>::builder("users")
//!     .filter(Filter::bloom(Source::keys([1, 2, 3]), NewKeys::Announced))
//!     .start()?;
//! let storage = service_fn(async |_: u64| Ok::<_, Infallible>(Some("storage was asked")));
//! let find = BloomGuardLayer::new(&users, plain::option()).layer(storage);
//!
//! assert_eq!(find.clone().oneshot(2).await?, Some("storage was asked"));
//! assert_eq!(find.oneshot(9).await?, None);
//! # Ok(()) }
//! ```

mod future;
mod layer;
pub(crate) mod screen;
mod service;

pub use self::future::ResponseFuture;
pub use self::layer::BloomGuardLayer;
pub use self::service::BloomGuard;
