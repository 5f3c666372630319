//! Guards a route's handlers where they are mounted, so that no route is written twice.

use std::fmt;
use std::hash::Hash;

use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use http::{Extensions, HeaderMap, Method, Request};

use crate::key::Key;
use crate::keyspace::handle::Keyspace;
use crate::middleware::protect::ProtectLayer;
use crate::protocols::http::HttpLookup;

/// Puts [`Keyspace::protect`] around the handlers of any number of routes. Each method that sets
/// something returns a changed copy, so one guard can be varied for each route.
#[must_use]
pub struct RouteGuard<K> {
    keyspace: Keyspace<K>,
    lookup: HttpLookup<K>,
}

impl<K: Key> RouteGuard<K> {
    pub(super) fn new(keyspace: &Keyspace<K>, lookup: HttpLookup<K>) -> Self {
        Self { keyspace: keyspace.clone(), lookup }
    }

    /// The guard as a tower `Layer`. It goes wherever a layer does: on a route's handlers, on a router
    /// whose routes all have the key, on the routers of aide and utoipa-axum, or on a `ServeDir`.
    ///
    /// ```
    /// # use axum::{Router, routing::{any, get}};
    /// # async fn show() {}
    /// # fn app(users: tower_miss_guard::Keyspace<i64>) -> Router {
    /// let user = users.path("id").existence_is_public();
    /// Router::new()
    ///     .route("/users/{id}", get(show).route_layer(user.layer()))
    ///     .route("/users/{id}/site", any(show).layer(user.layer()))
    /// # }
    /// ```
    pub fn layer(&self) -> ProtectLayer<HttpLookup<K>> {
        self.keyspace.protect(self.lookup.clone())
    }

    /// Short for `handlers.route_layer(self.layer())`. Layers that you add to the result, or to the
    /// router, run before the guard.
    ///
    /// # Panics
    ///
    /// If `handlers` names no method. Guard `any(handler)` with `.layer(guard.layer())`.
    #[track_caller]
    pub fn guard<S: Clone + Send + Sync + 'static>(
        &self,
        handlers: MethodRouter<S>,
    ) -> MethodRouter<S> {
        handlers.route_layer(self.layer())
    }

    /// Makes the answer for a rejected key, from the key and the request. Its status is kept, and its
    /// body must not be a stream. See [`HttpLookup::reject_with`].
    ///
    /// ```
    /// # use axum::{http::{HeaderMap, StatusCode}, response::Html};
    /// # fn page_in_language(headers: &HeaderMap) -> Html<String> { Html(String::new()) }
    /// # fn guard(page: tower_miss_guard::axum::RouteGuard<i64>) {
    /// let page = page.reject_with(|_id, request| (StatusCode::NOT_FOUND, page_in_language(request.headers())));
    /// # }
    /// ```
    pub fn reject_with<R: IntoResponse>(
        &self,
        make: impl Fn(K, &Request<()>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.reject_with_any(make))
    }

    /// As [`reject_with`](Self::reject_with), for a 404 that depends only on the key. The status is set
    /// for you.
    pub fn not_found<R: IntoResponse>(
        &self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.not_found(make))
    }

    /// Says that the handler answers a missing key with `answer`, such as a 403 or a redirect, in place
    /// of a 404. A rejection is then a copy of it, unless you go on to call
    /// [`reject_with`](Self::reject_with).
    ///
    /// A response of the handler is a miss if it has the same status and the same `Location`, apart
    /// from that URL's query. For any other test, see [`HttpLookup::absent_when`].
    ///
    /// # Panics
    ///
    /// If the status is 200 or 5xx, or the body is a stream.
    #[track_caller]
    pub fn missing_is(&self, answer: impl IntoResponse) -> Self {
        Self::new(&self.keyspace, self.lookup.clone().missing_is(answer))
    }

    /// Answers a missing key with an empty list and its 200. See [`HttpLookup::empty_list`].
    pub fn empty_list<R: IntoResponse>(
        &self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.empty_list(make))
    }

    /// Makes the miss limit's refusal, whose body must not be a stream. See [`HttpLookup::refuse_with`].
    pub fn refuse_with<R: IntoResponse>(
        &self,
        make: impl Fn(&Request<()>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.refuse_with_any(make))
    }

    /// Rejects a missing key for these methods too. See [`HttpLookup::must_exist_for`].
    pub fn must_exist_for(&self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.adjust(|lookup| lookup.must_exist_for(methods))
    }

    /// Names the extension in which your auth layer puts the user. See [`HttpLookup::identity`].
    pub fn identity<T: Hash + Send + Sync + 'static>(&self) -> Self {
        self.adjust(HttpLookup::identity::<T>)
    }

    /// Leaves a stranger's write to the handler. See [`HttpLookup::reject_writes_only_if`].
    pub fn reject_writes_only_if(
        &self,
        test: impl Fn(&HeaderMap, &Extensions) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.reject_writes_only_if(test))
    }

    /// Leaves a stranger's write to the handler. See [`HttpLookup::reject_writes_only_with`].
    pub fn reject_writes_only_with<T: Send + Sync + 'static>(&self) -> Self {
        self.adjust(HttpLookup::reject_writes_only_with::<T>)
    }

    /// Changes any other setting of the [`HttpLookup`]: `guard.adjust(|lookup| lookup.behind_proxies(2))`.
    pub fn adjust(&self, adjust: impl FnOnce(HttpLookup<K>) -> HttpLookup<K>) -> Self {
        Self::new(&self.keyspace, adjust(self.lookup.clone()))
    }
}

impl<K> Clone for RouteGuard<K> {
    fn clone(&self) -> Self {
        Self { keyspace: self.keyspace.clone(), lookup: self.lookup.clone() }
    }
}

impl<K> fmt::Debug for RouteGuard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RouteGuard").field(&self.keyspace).finish()
    }
}
