//! The first step of a guard: where the key is. Each kind has one question left to answer.

use std::fmt;

use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use http::{Extensions, HeaderMap, HeaderName};
use serde::de::DeserializeOwned;

use super::guard::RouteGuard;
use super::parameter::Place;
use super::token::{ByToken, Carrier};
use crate::key::Key;
use crate::keyspace::handle::Keyspace;
use crate::protocols::http::HttpLookup;
use crate::protocols::http::options::Subject;

impl<K: Key + DeserializeOwned> Keyspace<K> {
    /// Begins a guard for axum routes whose key is the path parameter `name`. The
    /// [`axum`](crate::axum) module has an example.
    pub fn path(&self, name: &'static str) -> KeyInRoute<K> {
        KeyInRoute(RouteGuard::new(self, Place::Path(name).lookup(None, Some)))
    }

    /// Begins a guard for axum routes whose key is all their path parameters, as `Path<K>` reads a
    /// tuple or a struct.
    pub fn whole_path(&self) -> KeyInRoute<K> {
        KeyInRoute(RouteGuard::new(self, Place::WholePath.lookup(None, Some)))
    }

    /// Begins a guard for axum routes whose key is the query parameter `name`. A request in which that
    /// parameter is absent or blank goes to the handler, and is not counted.
    pub fn query(&self, name: &'static str) -> KeyInRoute<K> {
        KeyInRoute(RouteGuard::new(self, Place::Query(name).lookup(None, Some)))
    }
}

impl<K: Key> Keyspace<K> {
    /// As [`path`](Self::path), for a key that is encoded in the parameter. `parse` gets the parameter
    /// percent-decoded, and returns `K` or `Option<K>`. Use the function that the handler uses.
    ///
    /// After `None`, the request is counted, and goes to the miss limit and the handler.
    ///
    /// ```
    /// # fn guard(users: tower_miss_guard::Keyspace<i64>) {
    /// let user = users.path_with("id", |text| text.strip_prefix("usr_")?.parse().ok());
    /// let user = user.existence_is_public();
    /// # }
    /// ```
    pub fn path_with<R: Into<Option<K>>>(
        &self,
        name: &'static str,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInRoute<K> {
        self.parsed_in(Place::Path(name), parse)
    }

    /// As [`query`](Self::query), with a parser like that of [`path_with`](Self::path_with).
    pub fn query_with<R: Into<Option<K>>>(
        &self,
        name: &'static str,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInRoute<K> {
        self.parsed_in(Place::Query(name), parse)
    }

    /// Begins a guard for a token in the header `name`, to go in front of your auth layer. `parse` gets
    /// the header's value as it was sent, and returns `K` or `Option<K>`. See [`KeyInHeader`].
    pub fn header_with<R: Into<Option<K>>>(
        &self,
        name: HeaderName,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInHeader<K> {
        self.token_in(Carrier::Header(name), parse)
    }

    /// As [`header_with`](Self::header_with), for a token in the cookie `name`. `parse` gets the
    /// cookie's value percent-decoded, as axum-extra's `CookieJar` gives it.
    pub fn cookie_with<R: Into<Option<K>>>(
        &self,
        name: &'static str,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInHeader<K> {
        self.token_in(Carrier::Cookie(name), parse)
    }

    fn parsed_in<R: Into<Option<K>>>(
        &self,
        place: Place,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInRoute<K> {
        let lookup: HttpLookup<K> = place.lookup(None, move |text: String| parse(&text).into());
        KeyInRoute(RouteGuard::new(self, lookup))
    }

    fn token_in<R: Into<Option<K>>>(
        &self,
        carrier: Carrier,
        parse: impl Fn(&str) -> R + Send + Sync + 'static,
    ) -> KeyInHeader<K> {
        let parse = move |text: &str| -> Option<K> { parse(text).into() };
        let mut lookup: HttpLookup<K> = HttpLookup::new(ByToken { carrier, parse });
        lookup.subject = Subject::Token;
        // The auth layer tells anyone that their token is unknown.
        KeyInHeader(RouteGuard::new(self, lookup.existence_is_public()))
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

    /// Only requests that pass `test` may be told. See [`HttpLookup::existence_known_if`].
    pub fn existence_known_if(
        self,
        test: impl Fn(&HeaderMap, &Extensions) -> bool + Send + Sync + 'static,
    ) -> RouteGuard<K> {
        self.0.adjust(|lookup| lookup.existence_known_if(test))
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

    /// Cannot be called. It is here so that rustc names the remedy.
    #[doc(hidden)]
    pub fn layer(&self) -> tower_layer::Identity
    where
        K: HasAudience,
    {
        tower_layer::Identity::new()
    }
}

#[diagnostic::on_unimplemented(
    message = "this guard does not say who may learn that a key is missing",
    label = "the guard has no audience",
    note = "first call `existence_is_public()`, `existence_known_to::<YourAuthExtension>()` or `existence_is_private()`"
)]
pub trait HasAudience {}

/// Where a token is. Say how your auth layer answers an unknown one, to get a [`RouteGuard`].
///
/// ```
/// use axum::http::{StatusCode, header::AUTHORIZATION};
/// # fn digest(header: &str) -> Option<String> { None }
///
/// fn guard(behind_auth: axum::Router, tokens: tower_miss_guard::Keyspace<String>) -> axum::Router {
///     let token = tokens.header_with(AUTHORIZATION, digest).missing_is(StatusCode::UNAUTHORIZED);
///     behind_auth.route_layer(token.layer())
/// }
/// ```
///
/// - The guard acts on every method. Put it only on routes that turn an unknown token away.
/// - A request with no token, or an empty one, is passed on and not counted.
/// - One with two tokens, or for which the parser returns `None`, is counted and goes to the miss limit.
/// - Only the auth layer's answer is a miss. The app's own 404 behind a good token is not.
/// - No key of the keyspace shows in a report or a log, and no answer is stored.
#[must_use = "say how an unknown token is answered, with `missing_is`"]
pub struct KeyInHeader<K>(RouteGuard<K>);

impl<K: Key> KeyInHeader<K> {
    /// Gives your auth layer's answer to an unknown token, such as `StatusCode::UNAUTHORIZED`.
    ///
    /// # Panics
    ///
    /// As [`RouteGuard::missing_is`] does.
    #[track_caller]
    pub fn missing_is(self, answer: impl IntoResponse) -> RouteGuard<K> {
        self.0.missing_is(answer)
    }
}

impl<K> fmt::Debug for KeyInRoute<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyInRoute").field(&self.0).finish()
    }
}

impl<K> fmt::Debug for KeyInHeader<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyInHeader").field(&self.0).finish()
    }
}
