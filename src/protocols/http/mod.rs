//! Lookups for any service that takes an `http::Request`: hyper servers, HTTP clients and axum.
//!
//! [`by_url`] remembers the 404s of a whole site. [`by_path`] reads a typed key from the path, and
//! [`by_request`] from anywhere in the request. The rules below hold for the lookups in the `axum` module too.
//!
//! ```
//! use http::{Request, Response, StatusCode};
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_miss_guard::{Keyspace, Outcome, http::by_url};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let origin = service_fn(async |_: Request<String>| {
//!     Response::builder().status(StatusCode::NOT_FOUND).body(String::new())
//! });
//! let service = Keyspace::urls().start()?.protect(by_url()).layer(origin);
//!
//! for expected in [Outcome::EmptyHit, Outcome::NegativeHit] {
//!     let response = service.clone().oneshot(Request::get("/nope").body(String::new())?).await?;
//!     assert_eq!(response.extensions().get(), Some(&expected));
//! }
//! # Ok(()) }
//! ```
//!
//! # Reads
//!
//! A GET or HEAD is a read. The answers 404 and 410 mean that the record is missing.
//! Each response carries its [`Outcome`](crate::Outcome) as an extension. One for a record that
//! storage found does so only with [`HttpLookup::label_storage_hits`].
//!
//! The layer rejects a key only if the lookup says who may learn that it is missing. Call
//! [`existence_is_public`](HttpLookup::existence_is_public) or
//! [`existence_known_to`](HttpLookup::existence_known_to).
//!
//! # Who gets a remembered 404
//!
//! A keyspace with a confirm query remembers no response, so this is for the others.
//!
//! A 404 is replayed only to a request with the same method, URL, axum route and headers. So callers
//! with different credentials never share one. Request ids, tracing headers, deadlines and cache
//! directives may differ. If axum or tonic put the peer's IP address or certificate on the request,
//! that must match too. For other extensions, see [`HttpLookup::vary_by_extension`].
//!
//! The layer follows RFC 9111 as a shared cache. A response's `max-age` can shorten the time for which
//! it is [remembered](crate::KeyspaceBuilder::negative_ttl), and never lengthens it. It is not
//! remembered if it sets a cookie, has `no-store`, `no-cache` or `private`, or answers a request with a body.
//!
//! # Writes
//!
//! A write is never rejected, unless you name its method in [`HttpLookup::must_exist_for`]. A 404 for
//! it counts as an empty hit, and against its caller in the miss limit.
//!
//! In a keyspace with no confirm query, a POST, PUT or PATCH that passes through a guard announces the key in its request, as
//! [`created`](crate::Keyspace::created) does. A DELETE [invalidates](crate::Keyspace::invalidate) it.
//!
//! - `POST /users` holds no id, so a lookup by id announces nothing for it. Give the keyspace a
//!   confirm query, or call `created` in the handler.
//! - A write that ends in a 4xx other than 408, 409 or 412 announces nothing.
//! - A write that is cancelled, or ends in 202, 408 or 5xx, may still commit. So for the next 5 s, no
//!   404 is remembered for its key.
//!
//! # Refusals
//!
//! The miss limit refuses with an empty 429 that has `Retry-After: 5` and `Cache-Control: no-store`.
//! [`HttpLookup::refuse_with`] changes that.

pub(crate) mod address;
mod answers;
mod body;
pub(crate) mod buffered;
pub(crate) mod caller_options;
pub(crate) mod callers;
pub(crate) mod extensions;
pub(crate) mod fields;
pub(crate) mod freshness;
pub(crate) mod locate;
mod lookup;
pub(crate) mod options;
mod path;
mod replays;
mod request;
pub(crate) mod stored;
mod url;
pub(crate) mod verdict;
mod write_body;
mod writes;

pub use self::body::ResponseBody;
pub use self::options::HttpLookup;
pub use self::path::by_path;
pub use self::request::by_request;
pub use self::url::{UrlPath, by_url};

/// A response extension that says that the record is missing, whatever the status. Add it to an
/// answer such as `200 []` or 204, so that the layers treat that as they would a 404.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Absent;
