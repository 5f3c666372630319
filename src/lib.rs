//! Tower middleware that keeps requests for records that do not exist away from your database.
//!
//! Such requests miss every cache, so each one costs a query. This is called *cache penetration*.
//! Give this crate a *confirm query*, which says which of some keys exist, and it answers a flood of
//! them with a few batched queries. Requests for records that exist go on to your handler.
//!
//! # An axum route over PostgreSQL
//!
//! This needs the `axum` feature.
//!
//! ```
//! # #[cfg(feature = "axum")] mod example {
//! use axum::{Router, routing::get};
//! use futures::TryStreamExt;
//! use sqlx::{PgPool, query_scalar};
//! use tower_miss_guard::{ConfigError, Filter, KeySink, Keyspace, NewKeys, axum::path_param};
//!
//! // The confirm query: which of these ids exist?
//! async fn existing(pool: PgPool, ids: Vec<i64>) -> sqlx::Result<Vec<i64>> {
//!     query_scalar("SELECT id FROM users WHERE id = ANY($1)").bind(ids).fetch_all(&pool).await
//! }
//!
//! // The scan: every id. It runs at the start, and then once a day.
//! async fn scan(pool: PgPool, mut sink: KeySink<i64>) -> sqlx::Result<()> {
//!     let mut ids = query_scalar("SELECT id FROM users").fetch(&pool);
//!     while let Some(id) = ids.try_next().await? {
//!         sink.push(&id).await;
//!     }
//!     Ok(())
//! }
//!
//! # async fn show_user() {}
//! fn app(pool: PgPool) -> Result<Router, ConfigError> {
//!     let scan_pool = pool.clone();
//!     let users = Keyspace::<i64>::builder("users")
//!         .confirm(move |ids| existing(pool.clone(), ids))
//!         .filter(Filter::bloom(move |sink| scan(scan_pool.clone(), sink), NewKeys::Confirmed))
//!         .start()?;
//!     let by_id = path_param::<i64>("/users/{id}", "id").existence_is_public();
//!     Ok(Router::new().route("/users/{id}", get(show_user)).route_layer(users.protect(by_id)))
//! }
//! # }
//! ```
//!
//! - The [`Keyspace`] holds what is known about one kind of record.
//! - The [`Filter`] is a compact set of all the ids that the scan found. It is optional.
//! - `by_id` is a *lookup*. It tells the layer where the key is in a request, and who may be told
//!   that a key is missing. Behind a login, use
//!   [`existence_known_to`](http::HttpLookup::existence_known_to).
//!
//! Once the scan has ended, a request whose id is in the filter goes straight to `show_user`. Any
//! other request waits for the next call of the confirm query, which serves all the requests that
//! are waiting. If the query finds the id, the request goes on to `show_user`. If not, the layer
//! answers 404.
//!
//! Where there is no service to wrap, call [`Keyspace::find`] or [`Keyspace::find_many`].
//!
//! # The promise
//!
//! | The keyspace has | No request is told that a key is missing if it starts after | Storage sees |
//! |---|---|---|
//! | A [confirm query](KeyspaceBuilder::confirm) | **The record's commit, whoever wrote it** | At most 100 small queries a second from each instance, until batches are full |
//! | Announced keys, with a [feed] if there are several instances | [`Keyspace::created`] returned `Ok` | Only the filter's false positives, and a few [checks](Filter::check_one_in) |
//! | Neither | The remembered "not found" expired, or the filter was rebuilt | The same |
//!
//! You *announce* a key by calling `created` after each insert. When the crate is unsure, for example
//! while the confirm query fails, it calls your service and counts the [reason](PassReason).
//!
//! # Layers
//!
//! [`Keyspace::protect`] does the work of these three layers. Each can also be used alone.
//!
//! | Layer | What it does |
//! |---|---|
//! | [`HitRateLayer`] | Counts how lookups end, for [`Keyspace::report`] and its advice |
//! | [`BloomGuardLayer`] | *Rejects* a missing key: it answers "not found" without calling your service |
//! | [`NegativeCacheLayer`] | Remembers your service's "not found", and replays it to equal requests |
//!
//! The last two are the *guards*. Put authentication outside them, and limits beneath them:
//!
//! ```text
//! request -> authentication -> protect -> concurrency limit, timeout -> handler
//! ```
//!
//! # Lookups
//!
//! | Service | Lookups | Feature |
//! |---|---|---|
//! | axum routes | `axum::path_param`, `axum::path_params`, `axum::query_param` | `axum` |
//! | Any HTTP service or client | [`http::by_url`], [`http::by_request`] | `axum`, if it is an axum app |
//! | tonic | `grpc::unary`, `grpc::metadata` | `tonic` |
//! | Other tower services | [`plain::option`], [`plain::not_found_error`], [`plain::absent_when`] | |
//! | Another protocol | Your own [`Lookup`](lookup::Lookup) | |
//!
//! # Other features
//!
//! No feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `uuid` | `Uuid` as a [`Key`] |
//! | `roaring` | `Filter::bitmap`, an exact filter for dense integer ids |
//! | `redis` | `feed::RedisFeed`, which carries announced keys between instances |
//! | `metrics` | Export through the `metrics` crate |
//! | `status` | `status::StatusPage`, a live page for operators |
//! | `serde` | `Serialize` for the [`Report`](report::Report) |

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group imports only from the groups below it.
mod lookups;
#[cfg(feature = "status")]
pub mod status;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub mod table;

mod middleware;

mod keyspace;

mod checks;
mod confirm;
pub mod feed;
mod filter;
mod limit;
mod negative;
mod observe;

mod caller;
mod clock;
mod counters;
mod error;
mod key;
mod label;
mod lifetime;
pub mod lookup;
mod marks;
mod outcome;
mod scope;
mod sync;
mod wait;

#[cfg(all(
    doctest,
    feature = "axum",
    feature = "metrics",
    feature = "postgres",
    feature = "redis",
    feature = "roaring",
    feature = "serde",
    feature = "tonic"
))]
mod manual;

/// The counts, health and advice that [`Keyspace::report`] returns.
pub mod report {
    pub use crate::confirm::health::ConfirmHealth;
    pub use crate::feed::health::FeedHealth;
    pub use crate::filter::health::FilterHealth;
    pub use crate::keyspace::report::Report;
    pub use crate::limit::health::LimitHealth;
    pub use crate::negative::health::CacheHealth;
    pub use crate::observe::advice::Advice;
    pub use crate::observe::counts::Counts;
    pub use crate::observe::missing::{MissSource, MissingKey, MissingKeys};
    pub use crate::observe::names::Names;
}

/// The sets that a filter can be made of, and the traits for your own.
pub mod set {
    #[cfg(feature = "roaring")]
    pub use crate::filter::bitmap::Bitmap;
    pub use crate::filter::bloom::Bloom;
    pub use crate::filter::set::{KeySet, SetBuilder, SetKind};
}

pub use self::bloom_guard::BloomGuardLayer;
pub use self::caller::Caller;
pub use self::error::{AnnounceError, BoxError, ConfigError, RebuildError, SnapshotError};
pub use self::filter::config::Filter;
pub use self::filter::source::{KeySink, Source};
pub use self::filter::state::NewKeys;
pub use self::hit_rate::HitRateLayer;
pub use self::key::{DecodeKey, IntegerKey, Key, KeyBytes, MAX_KEY_BYTES};
pub use self::keyspace::announce::Announcement;
pub use self::keyspace::builder::KeyspaceBuilder;
pub use self::keyspace::handle::Keyspace;
#[cfg(feature = "axum")]
pub use self::lookups::axum;
#[cfg(feature = "tonic")]
pub use self::lookups::grpc;
pub use self::lookups::{http, plain};
pub use self::middleware::config::CloneService;
pub use self::middleware::service::MissGuard;
pub use self::middleware::{bloom_guard, hit_rate, miss_limit, negative_cache, protect};
pub use self::miss_limit::MissLimitLayer;
pub use self::negative_cache::NegativeCacheLayer;
pub use self::observe::alarm::Alarm;
pub use self::outcome::{AlarmState, Mode, NotStored, Outcome, PassReason};
pub use self::protect::ProtectLayer;
pub use self::scope::note_cache_hit;
