//! Guards for axum routes. The [`http`](crate::http) module has their rules.
//!
//! Say where the key is and who may learn that it is missing, and then guard each route's handlers:
//!
//! ```
//! use axum::{Json, Router, extract::Path, http::Method, routing::{get, post}};
//! use tower_miss_guard::Keyspace;
//! # async fn show(Path(id): Path<i64>) {}
//! # async fn follow(Path(id): Path<i64>) {}
//!
//! fn app(users: &Keyspace<i64>) -> Router {
//!     let user = users.path("id").existence_is_public();
//!     let user = user.not_found(|id| Json(serde_json::json!({ "missing": id })));
//!     Router::new()
//!         .route("/users/{id}", user.guard(get(show)))
//!         .route("/users/{id}/follow", user.must_exist_for([Method::POST]).guard(post(follow)))
//! }
//! ```
//!
//! Use the key type that the handler extracts. The guard parses with axum's own extractors, so as an
//! `i64`, `007` is 7, and as a `String` it is not. A request whose key does not parse goes to the
//! handler, which answers 400.
//!
//! [`path_param`], [`path_params`] and [`query_param`] make lookups for the layers themselves. Add
//! such a layer with `route_layer`. It acts only on the route that the lookup names. Write that route
//! as you gave it to `Router::route`, or in full with the prefixes that it is nested under.

mod guard;
mod named;
mod route;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::{Path, Query, RawPathParams};
use axum::response::IntoResponse;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde::de::DeserializeOwned;

pub use self::guard::{KeyInRoute, RouteGuard};
use self::named::{Named, with_name};
use self::route::{Route, extract, has_parameter, matched, warn_of_parameter};
use crate::key::Key;
use crate::lookup::Variant;
use crate::protocols::head::Head;
use crate::protocols::http::HttpLookup;
use crate::protocols::http::locate::{Locate, Located};
use crate::protocols::http::query;
use crate::sync::Once;

/// Reads the key from the path parameter `name` of `route`.
///
/// ```
/// # use tower_miss_guard::axum::path_param;
/// let by_id = path_param::<i64>("/users/{id}", "id").existence_is_public();
/// ```
pub fn path_param<K: Key + DeserializeOwned>(route: &str, name: &'static str) -> HttpLookup<K> {
    if !has_parameter(route, name) {
        warn_of_parameter(route, name);
    }
    OnRoute::lookup(Some(Route::new(route)), Place::Path(name))
}

/// Reads a tuple or struct key from all the path parameters of `route`, as `Path<K>` does.
///
/// ```
/// # use tower_miss_guard::axum::path_params;
/// let by_number = path_params::<(String, i64)>("/repos/{repo}/issues/{number}");
/// ```
pub fn path_params<K: Key + DeserializeOwned>(route: &str) -> HttpLookup<K> {
    OnRoute::lookup(Some(Route::new(route)), Place::WholePath)
}

/// Reads the key from the query parameter `name` of requests for `route`.
///
/// ```
/// # use tower_miss_guard::axum::query_param;
/// let by_email = query_param::<String>("/users", "email"); // GET /users?email=...
/// ```
pub fn query_param<K: Key + DeserializeOwned>(route: &str, name: &'static str) -> HttpLookup<K> {
    OnRoute::lookup(Some(Route::new(route)), Place::Query(name))
}

impl<K: Key> HttpLookup<K> {
    /// Sets the response for a rejected key, in place of an empty 404. Make it look as the handler's
    /// own does. The status is set to 404 for you, and the body must not be a stream.
    pub fn not_found<R: IntoResponse>(self, make: impl Fn(K) -> R + Send + Sync + 'static) -> Self {
        self.rejecting_with(move |key| (StatusCode::NOT_FOUND, make(key)))
    }

    /// Guards a list that is filtered by the key, such as `GET /articles?author=ada`. A missing key is
    /// answered with what `make` returns, which should be the handler's own empty list, with its 200.
    ///
    /// The handler's 200 then says nothing of whether the key exists. So the keyspace needs a filter
    /// to tell a flood from a calm.
    pub fn empty_list<R: IntoResponse>(
        self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        let mut lookup = self.rejecting_with(make);
        lookup.is_list = true;
        lookup
    }

    fn rejecting_with<R: IntoResponse>(
        mut self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        let warned = Once::default();
        self.not_found = Some(Arc::new(move |key| {
            let (head, body) = make(key).into_response().into_parts();
            let body = collect_now(body);
            if body.is_none() && warned.first() {
                tracing::warn!(
                    "no key is rejected: `not_found` must give a body that is complete at once"
                );
            }
            Some(Response::from_parts(head, body?))
        }));
        self
    }
}

fn collect_now(mut body: Body) -> Option<Bytes> {
    let cx = &mut Context::from_waker(Waker::noop());
    match http_body::Body::poll_frame(std::pin::Pin::new(&mut body), cx) {
        Poll::Ready(None) => Some(Bytes::new()),
        Poll::Ready(Some(Ok(frame))) if http_body::Body::is_end_stream(&body) => {
            frame.into_data().ok()
        }
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum Place {
    Path(&'static str),
    WholePath,
    Query(&'static str),
}

struct OnRoute {
    /// `None` if the layer is on one route's handlers, and so sees no other route.
    route: Option<Route>,
    place: Place,
    warned_of_name: Once,
}

impl OnRoute {
    fn lookup<K: Key + DeserializeOwned>(route: Option<Route>, place: Place) -> HttpLookup<K> {
        HttpLookup::new(Self { route, place, warned_of_name: Once::default() })
    }

    #[inline]
    fn is_lookup(&self, head: &Head<'_>) -> bool {
        if self.route.as_ref().is_some_and(|route| !route.matches(head)) {
            return false;
        }
        match self.place {
            // A list with no filter is no lookup.
            Place::Query(name) => query::has_value(head.uri(), name),
            Place::Path(_) | Place::WholePath => true,
        }
    }

    #[cold]
    fn without_key<K>(&self, head: &Head<'_>) -> Located<K> {
        if let Place::Path(name) = self.place
            && self.route.is_none()
            && !self.warned_of_name.has_happened()
        {
            let route: &str = matched(head).unwrap_or_default();
            if !has_parameter(route, name) && self.warned_of_name.first() {
                warn_of_parameter(route, name);
            }
        }
        Located::Unreadable
    }
}

impl<K: Key + DeserializeOwned> Locate<K> for OnRoute {
    #[inline]
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        if !self.is_lookup(head) {
            return Located::Foreign;
        }
        let key = match self.place {
            Place::Path(name) => with_name(name, || extract(head)).map(|Path(Named(key))| key),
            Place::WholePath => extract(head).map(|Path(key)| key),
            Place::Query(name) => with_name(name, || Query::try_from_uri(head.uri()))
                .ok()
                .map(|Query(Named(key))| key),
        };
        key.map_or_else(|| self.without_key(head), Located::Key)
    }

    #[inline]
    fn is_surely_lookup(&self, head: &Head<'_>) -> bool {
        self.is_lookup(head)
    }

    /// The path parameters that are not the key.
    fn merged_variant(&self, head: &mut Head<'_>, variant: &mut Variant) {
        let route = matched(head).unwrap_or_default();
        let key_name = match self.place {
            Place::WholePath => return,
            Place::Path(_) if route.matches('{').count() == 1 => return,
            Place::Path(name) => name,
            Place::Query(_) => "",
        };
        match extract::<RawPathParams>(head) {
            Some(parameters) => parameters
                .iter()
                .filter(|(name, _)| *name != key_name)
                .for_each(|(_, value)| variant.field(value.as_bytes())),
            None => head.vary_by_url(variant),
        }
    }

    fn may_reject(&self, head: &Head<'_>) -> bool {
        self.route.as_ref().is_none_or(|route| route.is_certain(head))
    }
}
