//! What the negative cache needs of a protocol.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use super::variant::Variant;
use crate::outcome::NotStored;

/// Copies the inner service's "not found", and replays it to equal requests.
///
/// `Answer` is the `Result` that the layers return, and `State` is the [`Lookup`](super::Lookup)'s.
pub trait Replays<Req, Answer, State>: 'static {
    /// What is remembered of a "not found" answer.
    type Absence: Send + Sync + 'static;

    /// Adds everything besides the key that the answer may depend on. Requests share a remembered
    /// answer only if they add the same.
    fn variant(&self, state: &State, request: &mut Req, variant: &mut Variant);

    /// Keeps what [`poll_capture`](Self::poll_capture) will need of a request that is handed on.
    fn keep(&self, _state: &mut State, _request: &Req) {}

    /// Copies a "not found" answer so that it can be remembered. If that takes too long, the layer
    /// stops polling and returns the answer to the caller.
    ///
    /// # Errors
    ///
    /// Return the reason why this answer must not be remembered. It is counted in the report.
    fn poll_capture(
        &self,
        state: &State,
        answer: &mut Answer,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Captured<Self::Absence>, NotStored>>;

    /// Makes an answer from one stored `age` ago, or `None` if it does not fit this request.
    fn replay(&self, absence: &Self::Absence, request: &Req, age: Duration) -> Option<Answer>;

    /// For the advice: the name and value of each header that is in the request's variant.
    #[doc(hidden)]
    fn variant_headers(&self, _request: &Req, _each: &mut dyn FnMut(&str, &[u8])) {}

    /// For the advice: the type name of each extension that made the request private.
    #[doc(hidden)]
    fn unknown_extensions(&self, _request: &Req, _each: &mut dyn FnMut(&str)) {}
}

/// The type in the `None` of a lookup that replays nothing.
impl<Req, Answer, State> Replays<Req, Answer, State> for Infallible {
    type Absence = ();

    fn variant(&self, _: &State, _: &mut Req, _: &mut Variant) {}

    fn poll_capture(
        &self,
        _: &State,
        _: &mut Answer,
        _: &mut Context<'_>,
    ) -> Poll<Result<Captured<()>, NotStored>> {
        match *self {}
    }

    fn replay(&self, (): &(), _: &Req, _: Duration) -> Option<Answer> {
        match *self {}
    }
}

/// A "not found" answer, ready to be remembered.
#[derive(Debug)]
pub struct Captured<A> {
    pub(crate) absence: A,
    pub(crate) heap_bytes: usize,
    pub(crate) age: Duration,
    pub(crate) fresh_for: Duration,
}

impl<A> Captured<A> {
    /// `heap_bytes` is the memory that `absence` owns beyond its own size.
    pub fn new(absence: A, heap_bytes: usize) -> Self {
        Self { absence, heap_bytes, age: Duration::ZERO, fresh_for: Duration::MAX }
    }

    /// Says how long the answer has spent in other caches. That time is subtracted from the longest
    /// that the keyspace would remember it.
    #[must_use]
    pub fn aged(self, age: Duration) -> Self {
        Self { age, ..self }
    }

    /// Shortens the time for which the answer is remembered. It cannot lengthen it.
    #[must_use]
    pub fn fresh_for(self, fresh_for: Duration) -> Self {
        Self { fresh_for, ..self }
    }
}
