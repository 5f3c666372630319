//! The part of the report that says which keys are missing, and who asks for them.

use std::fmt::Display;

use super::advice::Advice;
use crate::caller::Caller;
use crate::label::Label;

/// Where a miss came from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sender {
    pub(crate) caller: Option<Caller>,
    pub(crate) route: Option<Label>,
}

/// The misses of the [recent seconds](crate::report::Report::recent_seconds), whoever answered them.
///
/// Each key and name is cut to 64 bytes. Its control characters, direction marks, backslashes, double
/// quotes and bytes that are not UTF-8 are escaped.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKeys {
    /// The misses whose key was read. The counts in `top` are parts of this.
    pub lookups: u64,
    /// An estimate of the distinct keys among them.
    pub distinct: u64,
    /// An estimate of the share that a negative cache would answer, if all callers shared answers.
    pub repeat_share: f64,
    /// Up to ten of the most requested, most first. Keys that are secret are never listed.
    pub top: Vec<MissingKey>,
    /// All misses, refusals and declined requests. The counts in `callers` and `routes` are parts of this.
    pub requests: u64,
    /// Requests for unknown keys that the inner service declined, as with a 400, 401 or 403.
    pub declined: u64,
    /// Up to ten of the [callers](crate::Caller) with the most of `requests`, most first.
    pub callers: Vec<MissSource>,
    /// Up to ten of the routes with the most of `requests`, most first. A route is the axum route or
    /// gRPC method, and otherwise the first segment of the path.
    pub routes: Vec<MissSource>,
    /// Whether the first of `callers` sent a tenth of `requests` or more. If not, it may be a bystander.
    pub top_caller_stands_out: bool,
    /// Whether the first of `callers` is an address that has nine in ten of `requests`, and of the
    /// requests that find their record too. Blocking it would then block everyone.
    pub top_caller_looks_like_proxy: bool,
    /// What the counts show, and the remedy if they show a cause.
    pub advice: Advice,
}

/// A missing key that is asked for often.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKey {
    /// The key, as text.
    pub key: String,
    /// An estimate of its lookups.
    pub lookups: u64,
}

/// A caller or a route with many misses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissSource {
    /// The caller or the route, as text.
    pub name: String,
    /// An estimate of its requests that missed, were refused or were declined.
    pub misses: u64,
}

impl MissSource {
    pub(super) fn new((name, misses): (impl Display, u64)) -> Self {
        Self { name: name.to_string(), misses }
    }
}
