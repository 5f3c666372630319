//! Guards for axum routes. The [`http`](crate::http) module has their rules.
//!
//! Say where the key is and who may learn that it is missing, and then guard each route's handlers:
//!
//! ```
//! use axum::{Router, extract::Path, http::Method, routing::{get, post}};
//! use tower_miss_guard::Keyspace;
//! # async fn show(Path(id): Path<i64>) {}
//! # async fn follow(Path(id): Path<i64>) {}
//!
//! fn app(users: &Keyspace<i64>) -> Router {
//!     let user = users.path("id").existence_is_public();
//!     Router::new()
//!         .route("/users/{id}", user.guard(get(show)))
//!         .route("/users/{id}/follow", user.must_exist_for([Method::POST]).guard(post(follow)))
//! }
//! ```
//!
//! | The key is | Begin with |
//! |---|---|
//! | In the path | [`path`](crate::Keyspace::path) or [`whole_path`](crate::Keyspace::whole_path) |
//! | In the query | [`query`](crate::Keyspace::query) |
//! | Encoded, as in `usr_42` | [`path_with`](crate::Keyspace::path_with) or [`query_with`](crate::Keyspace::query_with) |
//! | A token | [`header_with`](crate::Keyspace::header_with) or [`cookie_with`](crate::Keyspace::cookie_with) |
//!
//! Use the key type that the handler extracts. The guard parses with axum's own extractors, so as an
//! `i64`, `007` is 7, and as a `String` it is not. A request whose key does not parse is counted, and
//! goes to the miss limit and the handler.
//!
//! [`path_param`], [`path_params`] and [`query_param`] make lookups for the layers themselves. Add
//! such a layer with `route_layer`. It acts only on the route that the lookup names. Write that route
//! as you gave it to `Router::route`, or in full with the prefixes that it is nested under.

mod answers;
mod guard;
mod key_in;
mod named;
mod parameter;
mod query;
mod route;
mod token;

use serde::de::DeserializeOwned;

pub use self::guard::RouteGuard;
pub use self::key_in::{KeyInHeader, KeyInRoute};
use self::parameter::Place;
use crate::key::Key;
use crate::protocols::http::HttpLookup;

/// Reads the key from the path parameter `name` of `route`.
///
/// ```
/// # use tower_miss_guard::axum::path_param;
/// let by_id = path_param::<i64>("/users/{id}", "id").existence_is_public();
/// ```
pub fn path_param<K: Key + DeserializeOwned>(route: &str, name: &'static str) -> HttpLookup<K> {
    Place::Path(name).lookup(Some(route), Some)
}

/// Reads a tuple or struct key from all the path parameters of `route`, as `Path<K>` does.
///
/// ```
/// # use tower_miss_guard::axum::path_params;
/// let by_number = path_params::<(String, i64)>("/repos/{repo}/issues/{number}");
/// ```
pub fn path_params<K: Key + DeserializeOwned>(route: &str) -> HttpLookup<K> {
    Place::WholePath.lookup(Some(route), Some)
}

/// Reads the key from the query parameter `name` of requests for `route`.
///
/// ```
/// # use tower_miss_guard::axum::query_param;
/// let by_email = query_param::<String>("/users", "email"); // GET /users?email=...
/// ```
pub fn query_param<K: Key + DeserializeOwned>(route: &str, name: &'static str) -> HttpLookup<K> {
    Place::Query(name).lookup(Some(route), Some)
}
