//! The layer that counts how lookups end, and its service.

use std::sync::Arc;

use super::config::Config;
pub use super::future::ResponseFuture;
use super::service::MissGuard;
use crate::keyspace::handle::Keyspace;
use crate::keyspace::stages::Stages;
use crate::lookup::Keyed;

/// The service that [`HitRateLayer`] makes.
pub type HitRate<S, L> = MissGuard<S, L>;

/// Counts how lookups end, above all the *empty hits*: those that reach storage and find nothing.
///
/// It never answers a request, so use it alone to learn whether you need a guard. Read the counts and
/// the advice with [`Keyspace::report`]. Put it outside any guards, or use [`Keyspace::protect`].
///
/// ```
/// # use tower::{Layer, ServiceExt, service_fn};
/// # use tower_miss_guard::{BoxError, HitRateLayer, Keyspace, plain};
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let users = Keyspace::<u64>::builder("users").start()?;
/// let storage = service_fn(async |id: u64| Ok::<_, BoxError>((id < 25).then_some("ada")));
/// let find = HitRateLayer::new(&users, plain::option()).layer(storage);
///
/// for id in 0..100 {
///     find.clone().oneshot(id).await?;
/// }
/// let report = users.report();
/// assert_eq!(report.total.empty_hit_ratio, 0.75);
/// println!("{}", report.missing.advice);
/// # Ok(()) }
/// ```
pub struct HitRateLayer<L>(Arc<Config<L>>);

impl<L: Keyed> HitRateLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        Self(Config::new(keyspace, lookup, Stages { count: true, ..Stages::NONE }))
    }
}

super::impl_layer!(HitRateLayer);
