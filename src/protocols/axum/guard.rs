//! Guards a route's handlers where they are mounted, so that no route is written twice.

use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use http::Method;
use serde::de::DeserializeOwned;

use super::{OnRoute, Place};
use crate::key::Key;
use crate::keyspace::handle::Keyspace;
use crate::protocols::http::HttpLookup;

impl<K: Key + DeserializeOwned> Keyspace<K> {
    /// Begins a guard for axum routes whose key is the path parameter `name`. The
    /// [`axum`](crate::axum) module has an example.
    pub fn path(&self, name: &'static str) -> KeyInRoute<K> {
        self.key_in(Place::Path(name))
    }

    /// Begins a guard for axum routes whose key is all their path parameters, as `Path<K>` reads a
    /// tuple or a struct.
    pub fn whole_path(&self) -> KeyInRoute<K> {
        self.key_in(Place::WholePath)
    }

    /// Begins a guard for axum routes whose key is the query parameter `name`. A request without that
    /// parameter goes to the handler, and is not counted.
    pub fn query(&self, name: &'static str) -> KeyInRoute<K> {
        self.key_in(Place::Query(name))
    }

    fn key_in(&self, place: Place) -> KeyInRoute<K> {
        KeyInRoute(RouteGuard { keyspace: self.clone(), lookup: OnRoute::lookup(None, place) })
    }
}

/// Where a route's key is. Say who may learn that a key is missing, to get a [`RouteGuard`].
///
/// ```compile_fail
/// # fn routes(users: tower_miss_guard::Keyspace<i64>) -> axum::routing::MethodRouter {
/// users.path("id").guard(axum::routing::get(async || "ada"))
/// # }
/// ```
#[must_use = "say who may learn that a key is missing, as with `existence_is_public`"]
pub struct KeyInRoute<K>(RouteGuard<K>);

impl<K: Key> KeyInRoute<K> {
    /// Any caller may be told that a key is missing, before the handler has checked who they are.
    pub fn existence_is_public(self) -> RouteGuard<K> {
        self.0.adjust(HttpLookup::existence_is_public)
    }

    /// Only requests with the extension `T` may be told. See [`HttpLookup::existence_known_to`].
    pub fn existence_known_to<T: Send + Sync + 'static>(self) -> RouteGuard<K> {
        self.0.adjust(HttpLookup::existence_known_to::<T>)
    }

    /// Only the handler may tell. See [`HttpLookup::existence_is_private`].
    pub fn existence_is_private(self) -> RouteGuard<K> {
        self.0.adjust(HttpLookup::existence_is_private)
    }

    /// Cannot be called. It is here so that rustc names the remedy.
    #[doc(hidden)]
    pub fn guard<S: HasAudience>(&self, handlers: MethodRouter<S>) -> MethodRouter<S> {
        handlers
    }
}

#[diagnostic::on_unimplemented(
    message = "this guard does not say who may learn that a key is missing",
    label = "the guard has no audience",
    note = "first call `existence_is_public()`, `existence_known_to::<YourAuthExtension>()` or `existence_is_private()`"
)]
pub trait HasAudience {}

/// Puts [`Keyspace::protect`] around the handlers of any number of routes. Each method that sets
/// something returns a changed copy, so one guard can be varied for each route.
#[must_use]
pub struct RouteGuard<K> {
    keyspace: Keyspace<K>,
    lookup: HttpLookup<K>,
}

impl<K: Key> RouteGuard<K> {
    /// Guards these handlers. Layers that you add to the result, or to the router, run before the guard.
    ///
    /// # Panics
    ///
    /// If `handlers` names no method, as with `axum::routing::any`.
    pub fn guard<S: Clone + Send + Sync + 'static>(
        &self,
        handlers: MethodRouter<S>,
    ) -> MethodRouter<S> {
        handlers.route_layer(self.keyspace.protect(self.lookup.clone()))
    }

    /// Sets the 404 for a rejected key. See [`HttpLookup::not_found`].
    pub fn not_found<R: IntoResponse>(
        &self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.not_found(make))
    }

    /// Answers a missing key with an empty list and its 200. See [`HttpLookup::empty_list`].
    pub fn empty_list<R: IntoResponse>(
        &self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        self.adjust(|lookup| lookup.empty_list(make))
    }

    /// Rejects a missing key for these methods too. See [`HttpLookup::must_exist_for`].
    pub fn must_exist_for(&self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.adjust(|lookup| lookup.must_exist_for(methods))
    }

    /// Leaves a stranger's write to the handler. See [`HttpLookup::reject_writes_only_with`].
    pub fn reject_writes_only_with<T: Send + Sync + 'static>(&self) -> Self {
        self.adjust(HttpLookup::reject_writes_only_with::<T>)
    }

    /// Changes any other setting of the [`HttpLookup`]:
    /// `guard.adjust(|lookup| lookup.caller_from_extension::<UserId>())`.
    pub fn adjust(&self, adjust: impl FnOnce(HttpLookup<K>) -> HttpLookup<K>) -> Self {
        Self { keyspace: self.keyspace.clone(), lookup: adjust(self.lookup.clone()) }
    }
}

impl<K> Clone for RouteGuard<K> {
    fn clone(&self) -> Self {
        Self { keyspace: self.keyspace.clone(), lookup: self.lookup.clone() }
    }
}

impl<K> std::fmt::Debug for RouteGuard<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RouteGuard").field(&self.keyspace).finish()
    }
}

impl<K> std::fmt::Debug for KeyInRoute<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KeyInRoute").field(&self.0.keyspace).finish()
    }
}
