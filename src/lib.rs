//! Tower middleware against *cache penetration*: requests for keys that do not exist miss every cache,
//! and land on your database or on someone's fragile API. It makes three promises:
//!
//! 1. A record that exists is never called missing, if a confirm query can see it or you announce it.
//! 2. Requests for missing keys do not crowd out requests for records that exist, apart from
//!    [a few kinds of flood](manual::limit#floods-that-it-does-not-stop).
//! 3. The guard does no harm: it queues only callers who mostly miss, or whom it cannot tell from
//!    those, and only while misses keep storage busy. [The miss limit](manual::limit) has the exact rules.
//!
//! It works beside a cache of records and a rate limiter, and replaces neither.
//!
//! **Start with the [guide](manual::guide).** It is the first page of the [manual].
//!
//! # Guard a table
//!
//! This needs the features `axum` and `postgres`.
//!
//! ```
//! # #[cfg(all(feature = "axum", feature = "postgres"))] mod example {
//! use axum::{Router, routing::get};
//! use tower_miss_guard::{BoxError, Keyspace};
//!
//! # async fn show_user() {}
//! async fn app(pool: &sqlx::PgPool) -> Result<Router, BoxError> {
//!     let users = Keyspace::<i64>::for_table(pool, "users", "id").await?.start()?;
//!     let user = users.path("id").existence_is_public();
//!     Ok(Router::new().route("/users/{id}", user.guard(get(show_user))))
//! }
//! # }
//! ```
//!
//! The [`Keyspace`] holds what is known about one kind of record. It has a [`Filter`], a compact set of
//! all the ids, and a [confirm query](KeyspaceBuilder::confirm), which says which of some ids exist. A
//! read ends in one of three ways:
//!
//! ```text
//! the key is known to exist            -> the handler
//! the confirm query does not find it   -> "not found"
//! anything else                        -> the miss limit -> the handler, or "try again later"
//! ```
//!
//! Where there is no service to wrap, call [`Keyspace::find`] or [`Keyspace::find_many`].
//!
//! # Shield an API
//!
//! With no list of keys and no query, [`http::by_url`] puts any HTTP server or client behind the
//! [miss limit](MissLimitLayer), and replays its 404s for a short time.
//!
//! # When a new record is served
//!
//! | The keyspace has | No request is told that a key is missing if it starts after |
//! |---|---|
//! | A confirm query | **The record's commit, whoever wrote it** |
//! | Announced keys, with a [feed] if there are several instances | [`Keyspace::created`] returned `Ok` |
//! | Neither | The remembered "not found" expired, or the filter was rebuilt |
//!
//! # Layers
//!
//! [`Keyspace::protect`] does the work of these four layers, in this order. Each can be used alone.
//!
//! | Layer | What it does |
//! |---|---|
//! | [`HitRateLayer`] | Counts how lookups end, for [`Keyspace::report`] and its advice |
//! | [`BloomGuardLayer`] | *Rejects* a missing key: it answers "not found" without calling your service |
//! | [`NegativeCacheLayer`] | Remembers your service's "not found" |
//! | [`MissLimitLayer`] | Makes callers who mostly miss wait, while misses keep storage busy |
//!
//! The last three are the *guards*. Put timeouts and authentication before them:
//!
//! ```text
//! request -> timeout -> authentication -> protect -> any limits of your own -> handler
//! ```
//!
//! # Lookups
//!
//! A *lookup* tells a layer where the key is in a request, and what "not found" looks like.
//!
//! | Service | Lookups | Feature |
//! |---|---|---|
//! | axum routes | `Keyspace::path` and the rest of the `axum` module | `axum` |
//! | Any HTTP service or client | [`http::by_url`], [`http::by_path`], [`http::by_request`] | `axum`, if it is an axum app |
//! | tonic | `grpc::unary`, `grpc::metadata` | `tonic` |
//! | Other tower services | [`plain::option`], [`plain::not_found_error`], [`plain::absent_when`] | |
//! | Another protocol | Your own [`Lookup`](lookup::Lookup) | |
//!
//! # Other features
//!
//! | Feature | Adds |
//! |---|---|
//! | `postgres`, `mysql`, `sqlite` | `Keyspace::for_table` and the `table` module, on sqlx |
//! | `status` | `status::StatusPage`, an axum router that shows what keyspaces are doing |
//! | `uuid` | `Uuid` as a [`Key`] |
//! | `roaring` | `Filter::bitmap`, an exact filter for dense integer ids |
//! | `redis` | `feed::RedisFeed`, which carries announced keys between instances |
//! | `metrics` | Export through the `metrics` crate |
//! | `serde` | `Serialize` for the [`Report`](report::Report), and `Deserialize` for [`Mode`] |
//! | `snapshots`, on by default | `Filter::snapshot`, which saves a filter to a file |
//! | `time-zones`, on by default | `Filter::rebuild_daily_at` |

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group imports only from the groups below it.
mod protocols;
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
mod key_privacy;
mod label;
mod lifetime;
pub mod lookup;
mod marks;
mod outcome;
mod per_second;
mod scope;
mod sync;
mod wait;

// The pages' examples need these features, so they are tested only with them.
#[cfg(any(
    all(doc, not(doctest)),
    all(
        doctest,
        feature = "axum",
        feature = "metrics",
        feature = "postgres",
        feature = "redis",
        feature = "roaring",
        feature = "sqlite",
        feature = "status",
        feature = "tonic"
    )
))]
pub mod manual;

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
pub use self::confirm::query::Confirmation;
pub use self::error::{AnnounceError, BoxError, ConfigError, RebuildError, SnapshotError};
pub use self::filter::config::Filter;
pub use self::filter::source::{KeySink, Source};
pub use self::filter::state::NewKeys;
pub use self::hit_rate::HitRateLayer;
pub use self::key::{DecodeKey, IntegerKey, Key, KeyBytes, MAX_KEY_BYTES};
pub use self::keyspace::announce::Announcement;
pub use self::keyspace::builder::KeyspaceBuilder;
pub use self::keyspace::handle::Keyspace;
pub use self::middleware::config::CloneService;
pub use self::middleware::service::MissGuard;
pub use self::middleware::{bloom_guard, hit_rate, miss_limit, negative_cache, protect};
pub use self::miss_limit::MissLimitLayer;
pub use self::negative_cache::NegativeCacheLayer;
pub use self::observe::alarm::Alarm;
pub use self::outcome::{AlarmState, Mode, NotStored, Outcome, PassReason};
pub use self::protect::ProtectLayer;
#[cfg(feature = "axum")]
pub use self::protocols::axum;
#[cfg(feature = "tonic")]
pub use self::protocols::grpc;
pub use self::protocols::{http, plain};
pub use self::scope::note_cache_hit;
