//! The four ways in which the service is guarded. This is all that it takes to add the layers.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_miss_guard::http::by_request;
use tower_miss_guard::{
    BloomGuardLayer, ConfigError, Filter, HitRateLayer, Keyspace, NegativeCacheLayer, NewKeys,
    Source,
};

#[derive(Clone, Copy)]
pub enum Setup {
    /// `HitRateLayer` only counts.
    Unprotected,
    NegativeCache,
    Filter,
    Both,
}

impl Setup {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unprotected => "unprotected",
            Self::NegativeCache => "negative cache",
            Self::Filter => "filter",
            Self::Both => "both",
        }
    }

    pub fn keyspace(self, ids: Source<u64>) -> Result<Keyspace<u64>, ConfigError> {
        let users = Keyspace::builder("users");
        match self {
            Self::Unprotected | Self::NegativeCache => users.start(),
            Self::Filter | Self::Both => {
                users.filter(Filter::bloom(ids, NewKeys::Announced)).start()
            }
        }
    }

    /// Wraps the whole router, which needs no crate feature. With the `axum` feature, use
    /// `path_param` and `route_layer` as the `axum_users` example does.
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
            Self::Both => boxed(users.protect(by_id).layer(router)),
        }
    }
}

pub type Guarded = BoxCloneService<Request, Response, Infallible>;

fn boxed<S>(service: S) -> Guarded
where
    S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    BoxCloneService::new(service.map_response(IntoResponse::into_response))
}
