//! Lookups for tower services that are neither HTTP nor gRPC, such as a repository.
//!
//! Choose by how the service says that a record is missing: [`option`], [`not_found_error`] or
//! [`absent_when`]. The service's request must be the key itself, unless you add
//! [`keyed_by`](PlainLookup::keyed_by).
//!
//! ```
//! use std::convert::Infallible;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_miss_guard::{Keyspace, plain};
//!
//! #[derive(Hash)]
//! struct Orders { user: u64, page: u32 }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let buyers = Keyspace::<u64>::builder("buyers").start()?;
//! let no_orders = plain::absent_when(Vec::is_empty, |_| Vec::new())
//!     .keyed_by(|request: &Orders| Some(request.user));
//! let storage = service_fn(async |_: Orders| Ok::<Vec<String>, Infallible>(Vec::new()));
//! let list = buyers.protect(no_orders).layer(storage);
//!
//! list.clone().oneshot(Orders { user: 7, page: 1 }).await?;
//! list.oneshot(Orders { user: 7, page: 1 }).await?;
//! assert_eq!(buyers.report().total.negative_hits, 1);
//! # Ok(()) }
//! ```
//!
//! A layer and its clones share remembered answers among services of one type. So make a new layer
//! for each service that answers a different question.

mod rules;

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use self::rules::{
    ErrorIsAbsent, KeyedBy, NeverRefuses, NoneIsAbsent, Refuses, RequestIsKey, ValueIsAbsent,
};
use self::rules::{KeyOf, MayRefuse, Rule};
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
use crate::lookup::{Captured, Intent, Keyed, Lookup, Refusals, Replays, Variant, Verdict};
use crate::outcome::NotStored;

/// For a service that answers `Ok(None)` when the record is missing. [`Keyspace`](crate::Keyspace)
/// has an example.
pub fn option<K: Key>() -> PlainLookup<K, NoneIsAbsent> {
    PlainLookup::new(NoneIsAbsent)
}

/// For a service that returns an error when the record is missing. `is_not_found` recognises that
/// error, and `make` makes it when the layer answers by itself.
///
/// ```
/// # use tower_miss_guard::plain;
/// let lookup = plain::not_found_error(
///     |error| matches!(error, sqlx::Error::RowNotFound),
///     |_id: &i64| sqlx::Error::RowNotFound,
/// );
/// ```
pub fn not_found_error<K, E, I, M>(is_not_found: I, make: M) -> PlainLookup<K, ErrorIsAbsent<I, M>>
where
    K: Key,
    I: Fn(&E) -> bool,
    M: Fn(&K) -> E,
{
    PlainLookup::new(ErrorIsAbsent(is_not_found, make))
}

/// For a service that answers with a value, such as an empty list, when the record is missing.
/// `is_absent` recognises that value, and `make` makes it when the layer answers by itself. The
/// [module](self) has an example.
pub fn absent_when<K, T, I, M>(is_absent: I, make: M) -> PlainLookup<K, ValueIsAbsent<I, M>>
where
    K: Key,
    I: Fn(&T) -> bool,
    M: Fn(&K) -> T,
{
    PlainLookup::new(ValueIsAbsent(is_absent, make))
}

/// A lookup for a plain service. `R` recognises "not found", `X` finds the key, and `Z` refuses.
pub struct PlainLookup<K, R, X = RequestIsKey, Z = NeverRefuses> {
    rule: R,
    key_of: X,
    refusals: Z,
    key: PhantomData<fn(K) -> K>,
}

impl<K, R> PlainLookup<K, R> {
    fn new(rule: R) -> Self {
        Self { rule, key_of: RequestIsKey, refusals: NeverRefuses, key: PhantomData }
    }
}

impl<K, R, Z> PlainLookup<K, R, RequestIsKey, Z> {
    /// Reads the key from a larger request. If `key_of` returns `None`, the request goes to the service.
    ///
    /// Only requests that hash alike share a remembered answer, so `Hash` must cover every field
    /// that the answer depends on.
    pub fn keyed_by<Req, F>(self, key_of: F) -> PlainLookup<K, R, KeyedBy<F>, Z>
    where
        Req: Hash,
        F: Fn(&Req) -> Option<K>,
    {
        let Self { rule, refusals, key, .. } = self;
        PlainLookup { rule, key_of: KeyedBy(key_of), refusals, key }
    }
}

impl<K, R, X> PlainLookup<K, R, X> {
    /// Puts the service under the [miss limit](crate::MissLimitLayer), which answers a request that
    /// it refuses with the error that `refusal` makes. Without this, no request is held back.
    ///
    /// ```
    /// # use tower_miss_guard::{Caller, plain};
    /// # enum AppError { Busy }
    /// #[derive(Hash)]
    /// struct GetUser { id: u64, tenant: String }
    ///
    /// let lookup = plain::option()
    ///     .keyed_by(|get: &GetUser| Some(get.id))
    ///     .refuse_with(|| AppError::Busy)
    ///     .caller_from(|get: &GetUser| Some(Caller::named(&get.tenant)));
    /// ```
    pub fn refuse_with<Req, Err>(
        self,
        refusal: impl Fn() -> Err + Send + Sync + 'static,
    ) -> PlainLookup<K, R, X, Refuses<Req, Err>> {
        let Self { rule, key_of, key, .. } = self;
        let refusals = Refuses { refusal: Arc::new(refusal), caller: Arc::new(|_| None) };
        PlainLookup { rule, key_of, refusals, key }
    }
}

impl<K, R, X, Req, Err> PlainLookup<K, R, X, Refuses<Req, Err>> {
    /// Tells [callers](Caller) apart. By default all requests count as one caller's.
    pub fn caller_from(
        mut self,
        caller: impl Fn(&Req) -> Option<Caller> + Send + Sync + 'static,
    ) -> Self {
        self.refusals.caller = Arc::new(caller);
        self
    }
}

impl<K: Key, R, X, Z> Keyed for PlainLookup<K, R, X, Z>
where
    Self: Send + Sync + 'static,
{
    type Key = K;
}

#[diagnostic::do_not_recommend]
impl<K, R, X, Z, Req, Res, Err> Lookup<Req, Res, Err> for PlainLookup<K, R, X, Z>
where
    K: Key,
    R: Rule<K, Res, Err>,
    X: KeyOf<K, Req>,
    Z: MayRefuse<Req, Res, Err>,
{
    type Response = Res;
    type State = ();

    #[inline]
    fn poll_intent(&self, (): &mut (), request: &mut Req, _: &mut Context<'_>) -> Poll<Intent<K>> {
        Poll::Ready(
            self.key_of.with_key(request, EncodedKey::new).map_or(Intent::Other, Intent::Read),
        )
    }

    fn forward(response: Res) -> Res {
        response
    }

    fn poll_verdict(
        &self,
        (): &(),
        answer: &mut Result<Res, Err>,
        _: &mut Context<'_>,
    ) -> Poll<Verdict> {
        Poll::Ready(match answer {
            _ if self.rule.is_absent(answer) => Verdict::Absent,
            Ok(_) => Verdict::Found,
            Err(_) => Verdict::Error,
        })
    }

    fn reject(&self, (): &mut (), request: &mut Req) -> Option<Result<Res, Err>> {
        self.key_of.with_key(request, |key| self.rule.make(key))
    }

    #[inline]
    fn is_disclosed_read(&self, request: &mut Req) -> bool {
        self.key_of.with_key(request, |_| ()).is_some()
    }

    fn refusals(&self) -> Option<&dyn Refusals<Req, Result<Res, Err>>> {
        self.refusals.refusals()
    }

    fn replays(&self) -> Option<&impl Replays<Req, Result<Res, Err>, ()>> {
        Some(self)
    }
}

impl<K, R, X, Z, Req, Res, Err> Replays<Req, Result<Res, Err>, ()> for PlainLookup<K, R, X, Z>
where
    K: Key,
    R: Rule<K, Res, Err>,
    X: KeyOf<K, Req>,
    Z: 'static,
{
    type Absence = ();

    #[inline]
    fn variant(&self, (): &(), request: &mut Req, variant: &mut Variant) {
        X::vary(request, variant);
    }

    fn poll_capture(
        &self,
        (): &(),
        _: &mut Result<Res, Err>,
        _: &mut Context<'_>,
    ) -> Poll<Result<Captured<()>, NotStored>> {
        Poll::Ready(Ok(Captured::new((), 0)))
    }

    fn replay(&self, (): &(), request: &Req, _: Duration) -> Option<Result<Res, Err>> {
        self.key_of.with_key(request, |key| self.rule.make(key))
    }
}

impl<K, R: Clone, X: Clone, Z: Clone> Clone for PlainLookup<K, R, X, Z> {
    fn clone(&self) -> Self {
        let Self { rule, key_of, refusals, key } = self;
        Self { rule: rule.clone(), key_of: key_of.clone(), refusals: refusals.clone(), key: *key }
    }
}

impl<K, R, X, Z> fmt::Debug for PlainLookup<K, R, X, Z> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlainLookup").finish_non_exhaustive()
    }
}
