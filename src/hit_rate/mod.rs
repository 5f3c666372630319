//! Counts how calls end, and above all the *empty hits* that a cache's own hit rate does not show.
//!
//! It works with no guard beneath it. Read the result with
//! [`Keyspace::report`](crate::Keyspace::report).
//!
//! ```
//! use std::convert::Infallible;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_miss_guard::{HitRateLayer, Keyspace, plain};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let users = Keyspace::<u64>::builder("users").start()?;
//! let storage = service_fn(async |id: u64| Ok::<_, Infallible>((id < 25).then_some("ada")));
//! let find = HitRateLayer::new(&users, plain::option()).layer(storage);
//!
//! for id in 0..100 {
//!     find.clone().oneshot(id).await?;
//! }
//! let report = users.report();
//! assert_eq!(report.total.empty_hit_ratio, 0.75);
//! println!("{}", report.missing.advice);
//! # Ok(()) }
//! ```

mod future;
mod layer;
mod service;
pub(crate) mod tally;

pub use self::future::ResponseFuture;
pub use self::layer::HitRateLayer;
pub use self::service::HitRate;
