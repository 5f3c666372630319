//! The five ways in which the service is guarded. This is all that it takes to add the layers.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_miss_guard::http::by_request;
use tower_miss_guard::{
    BloomGuardLayer, ConfigError, Filter, HitRateLayer, Keyspace, NegativeCacheLayer, NewKeys,
};

use crate::storage::Storage;

/// Set, so that no entry expires during a run and the figures do not depend on the machine's speed.
pub const NEGATIVE_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    /// `HitRateLayer` only counts.
    Unprotected,
    NegativeCache,
    Filter,
    /// The filter and the negative cache. Each write announces its id.
    Both,
    /// As `Both`, with a confirm query in place of announcements.
    Confirmed,
}

impl Setup {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unprotected => "unprotected",
            Self::NegativeCache => "negative cache",
            Self::Filter => "filter",
            Self::Both => "both",
            Self::Confirmed => "confirmed",
        }
    }

    /// Whether it promises to serve a row that nobody told it of.
    pub fn serves_any_writer(self) -> bool {
        matches!(self, Self::Unprotected | Self::Confirmed)
    }

    pub fn keyspace(self, storage: &Storage) -> Result<Keyspace<u64>, ConfigError> {
        let scanned: Storage = storage.clone();
        let queried: Storage = storage.clone();
        let scan = move |sink| scanned.clone().scan_ids(sink);
        let users = Keyspace::builder("users").negative_ttl(NEGATIVE_TTL);
        match self {
            Self::Unprotected | Self::NegativeCache => users.start(),
            Self::Filter | Self::Both => {
                users.filter(Filter::bloom(scan, NewKeys::Announced)).start()
            }
            // `Keyspace::for_table` would write both queries. But it runs them on connections of its
            // own, where `Storage` could not count them.
            Self::Confirmed => users
                .confirm(move |ids| queried.clone().existing(ids))
                .filter(Filter::bloom(scan, NewKeys::Confirmed))
                .start(),
        }
    }

    /// Wraps the whole router, which needs no crate feature. With the `axum` feature, use
    /// `Keyspace::path` as the `axum_users` example does.
    pub fn guard(self, users: &Keyspace<u64>, router: Router) -> Guarded {
        let by_id =
            by_request(|request| request.uri().path().strip_prefix("/users/")?.parse().ok())
                .existence_is_public();
        let counted = ServiceBuilder::new().layer(HitRateLayer::new(users, by_id.clone()));
        match self {
            Self::Unprotected => boxed(counted.service(router)),
            Self::NegativeCache => {
                boxed(counted.layer(NegativeCacheLayer::new(users, by_id)).service(router))
            }
            Self::Filter => {
                boxed(counted.layer(BloomGuardLayer::new(users, by_id)).service(router))
            }
            Self::Both | Self::Confirmed => boxed(users.protect(by_id).layer(router)),
        }
    }
}

pub type Guarded = BoxCloneService<Request, Response, Infallible>;

pub fn boxed<S>(service: S) -> Guarded
where
    S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    BoxCloneService::new(service.map_response(IntoResponse::into_response))
}
