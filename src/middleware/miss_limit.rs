//! The layer that limits requests which may miss, and its service.

use std::sync::Arc;

use super::config::Config;
pub use super::future::ResponseFuture;
use super::service::MissGuard;
use crate::keyspace::handle::Keyspace;
use crate::keyspace::stages::Stages;
use crate::lookup::Keyed;

/// The service that [`MissLimitLayer`] makes.
pub type MissLimit<S, L> = MissGuard<S, L>;

/// The *miss limit*: it keeps requests for missing keys from crowding out those for records that exist.
///
/// A request joins its queue only if all three of these hold:
///
/// 1. Misses keep storage busy: together they took a second in the last second.
/// 2. Its key is unknown: the filter does not have it, and it was not found lately.
/// 3. Its [caller](crate::Caller) mostly misses, or is new while other new callers do.
///
/// As many of those run at once as storage answers in 250 ms. Callers who have missed least go first.
/// A request that has waited for 5 s is *refused*: with 429 and `Retry-After`, or gRPC's
/// `RESOURCE_EXHAUSTED`. The layer never answers "not found".
///
/// A sudden burst of unknown keys can also wait for its first answers, for 250 ms at most. A known key
/// never waits.
///
/// It needs no scan, query or number. [`Keyspace::protect`] includes it. When you stack the layers
/// yourself, put it last. All layers of one keyspace share one limit. A plain service must say
/// [which error to refuse with](crate::plain::PlainLookup::refuse_with), or no request is held back.
///
/// ```
/// # use http::{Request, Response};
/// # use tower::{Layer, ServiceExt, service_fn};
/// use tower_miss_guard::{Keyspace, MissLimitLayer, http::by_url};
///
/// # #[tokio::main] async fn main() -> Result<(), tower_miss_guard::BoxError> {
/// # let client = service_fn(async |_: Request<String>| Response::builder().body(String::new()));
/// let api = Keyspace::urls().start()?;
/// let client = MissLimitLayer::new(&api, by_url()).layer(client);
///
/// client.oneshot(Request::get("http://api.internal/users/7").body(String::new())?).await?;
/// assert_eq!(api.report().limit.refused, 0);
/// # Ok(()) }
/// ```
pub struct MissLimitLayer<L>(Arc<Config<L>>);

impl<L: Keyed> MissLimitLayer<L> {
    /// A layer for the requests that `lookup` reads.
    pub fn new(keyspace: &Keyspace<L::Key>, lookup: L) -> Self {
        Self(Config::new(keyspace, lookup, Stages { limit: true, ..Stages::NONE }))
    }
}

super::impl_layer!(MissLimitLayer);
