//! The traits that adapt a protocol to the layers.
//!
//! [`http`](crate::http), `axum`, `grpc` and [`plain`](crate::plain) cover most services. For any
//! other, implement [`Lookup`]. It finds the key in a request, recognises "not found", and makes one:
//!
//! ```
//! use std::task::{Context, Poll};
//! use tower_miss_guard::lookup::*;
//!
//! struct Get(String);
//! enum Reply { Value(Vec<u8>), Nil }
//!
//! struct Gets;
//!
//! impl Keyed for Gets {
//!     type Key = String;
//! }
//!
//! impl<E> Lookup<Get, Reply, E> for Gets {
//!     type Response = Reply;
//!     type State = ();
//!
//!     fn poll_intent(&self, _: &mut (), get: &mut Get, _: &mut Context<'_>) -> Poll<Intent<String>> {
//!         Poll::Ready(Intent::Read(EncodedKey::new(&get.0)))
//!     }
//!
//!     fn forward(reply: Reply) -> Reply {
//!         reply
//!     }
//!
//!     fn poll_verdict(&self, _: &(), answer: &mut Result<Reply, E>, _: &mut Context<'_>) -> Poll<Verdict> {
//!         Poll::Ready(match answer {
//!             Ok(Reply::Value(_)) => Verdict::Found,
//!             Ok(Reply::Nil) => Verdict::Absent,
//!             Err(_) => Verdict::Error,
//!         })
//!     }
//!
//!     fn reject(&self, _: &mut (), _: &mut Get) -> Option<Result<Reply, E>> {
//!         Some(Ok(Reply::Nil))
//!     }
//! }
//! ```
//!
//! That is enough for counting, a filter and a confirm query. Three optional traits add the rest.
//! Implement one, and return `Some(self)` from the `Lookup` method of the same name.
//!
//! | Trait | Adds |
//! |---|---|
//! | [`Refusals`] | The miss limit, which needs a "try again later" to answer with |
//! | [`Replays`] | Stored "not found" answers, in a keyspace with no confirm query |
//! | [`Writes`] | A say in what a write announces, in a keyspace with no confirm query |

mod replays;
mod variant;
mod writes;

use std::convert::Infallible;
use std::task::{Context, Poll};

pub use self::replays::{Captured, Replays};
pub use self::variant::Variant;
pub use self::writes::{OpenWrite, WriteEnd, Writes};
use crate::caller::Caller;
pub use crate::key::EncodedKey;
use crate::key::Key;
use crate::outcome::Outcome;

/// Names the key type of a [`Lookup`]. It must be the keyspace's key type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a lookup",
    note = "make one with `axum::path_param`, `http::by_url`, `grpc::unary` or `plain::option`"
)]
pub trait Keyed: Send + Sync + 'static {
    /// The key that the lookup reads.
    type Key: Key;

    /// Whether the user has yet to say who may learn that a key is missing.
    #[doc(hidden)]
    fn lacks_audience(&self) -> bool {
        false
    }

    /// Whether the keys are credentials, which no report or log may show.
    #[doc(hidden)]
    fn has_secret_keys(&self) -> bool {
        false
    }
}

/// Reads the key from a request, recognises a "not found" answer, and makes one.
///
/// `Req`, `Res` and `Err` are the inner service's request, response and error. A `poll_` method may
/// read a body, but must put back what it read before it returns `Ready`. The [module](self) has an
/// example.
#[diagnostic::on_unimplemented(
    message = "this lookup does not fit a service that takes `{Req}` and answers `{Res}`",
    note = "`plain::option()` needs a service that takes the key and answers `Option<T>`; use `.keyed_by(..)` for other requests",
    note = "HTTP lookups need `http::Request` and `http::Response`, and gRPC lookups `tonic::body::Body` in the request"
)]
pub trait Lookup<Req, Res, Err>: Keyed {
    /// What the layers answer with: `Res`, or a type that can also hold the lookup's own answers.
    type Response;
    /// Scratch space that lasts for one call through one layer.
    type State: Default;

    /// Says what the request is for. The first poll may have a waker that does nothing.
    fn poll_intent(
        &self,
        state: &mut Self::State,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Intent<Self::Key>>;

    /// Wraps a response of the inner service.
    fn forward(response: Res) -> Self::Response;

    /// Says what an answer of the inner service means.
    fn poll_verdict(
        &self,
        state: &Self::State,
        answer: &mut Result<Self::Response, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Verdict>;

    /// Makes the "not found" for a rejected key. After `None`, the request is handed on.
    fn reject(
        &self,
        state: &mut Self::State,
        request: &mut Req,
    ) -> Option<Result<Self::Response, Err>>;

    /// The lookup's [`Refusals`]. Without them, the miss limit holds no request back.
    fn refusals(&self) -> Option<&dyn Refusals<Req, Result<Self::Response, Err>>> {
        None
    }

    /// The lookup's [`Replays`]. Without them, no answer is stored.
    fn replays(&self) -> Option<&impl Replays<Req, Result<Self::Response, Err>, Self::State>> {
        None::<&Infallible>
    }

    /// The lookup's [`Writes`]. Without them, a write is [`WriteEnd::Unsettled`] after an error, and
    /// [`WriteEnd::Done`] after any other answer.
    #[expect(clippy::type_complexity, reason = "an alias would hide the trait from the docs")]
    fn writes(&self) -> Option<&dyn Writes<Self::Key, Result<Self::Response, Err>, Self::State>> {
        None
    }

    /// The outcome that a response carries, in a protocol that has room for one.
    fn outcome(_response: &Self::Response) -> Option<Outcome> {
        None
    }

    /// Puts the outcome on a response, in a protocol that has room for one.
    fn set_outcome(&self, _response: &mut Self::Response, _outcome: Outcome) {}

    /// True only if `poll_intent` would give [`Intent::Read`] or [`Intent::Unreadable`], the caller may
    /// be told that a key is missing, and the answer will show whether it is. A busy keyspace with few
    /// misses then skips `poll_intent`, so this must be far cheaper than that.
    #[doc(hidden)]
    fn is_disclosed_read(&self, _request: &mut Req) -> bool {
        false
    }

    /// Whether a read's success is the same for a missing key, as an empty list is.
    #[doc(hidden)]
    fn reads_list(&self) -> bool {
        false
    }

    /// Whether the caller of a write may learn that its key is missing.
    #[doc(hidden)]
    fn is_disclosed_write(&self, _request: &Req) -> bool {
        false
    }

    /// For a read whose URL decides its key: that URL. It is cheaper to get than the key.
    #[doc(hidden)]
    fn url<'r>(&self, _request: &'r Req) -> Option<&'r str> {
        None
    }

    /// What the request has that may show it a record which others cannot see.
    #[doc(hidden)]
    fn credentials(&self, _state: &Self::State, _request: &Req) -> Credentials {
        Credentials::None
    }
}

/// What the [miss limit](crate::MissLimitLayer) needs of a protocol.
pub trait Refusals<Req, Answer> {
    /// Makes the "try again later" for a request that has waited too long. It must not look like
    /// "not found".
    fn refusal(&self) -> Answer;

    /// Makes the refusal that the layers send. Override it if that depends on the request.
    fn refusal_for(&self, _request: &mut Req) -> Answer {
        self.refusal()
    }

    /// Who sent the request. Those for which this is `None` count as one caller.
    fn caller(&self, _request: &Req) -> Option<Caller> {
        None
    }

    /// What the report calls the request's route.
    fn route<'r>(&self, _request: &'r Req) -> Option<&'r str> {
        None
    }
}

/// What a request is for.
#[derive(Debug)]
#[non_exhaustive]
pub enum Intent<K> {
    /// It looks this key up.
    Read(EncodedKey<K>),
    /// It looks this key up, and only the inner service may tell this caller that it is missing.
    /// Neither the filter nor the confirm query is asked.
    UndisclosedRead(EncodedKey<K>),
    /// It may create this key.
    Write(EncodedKey<K>),
    /// It may create this key and any others: every remembered "not found" is forgotten.
    WriteAnywhere(EncodedKey<K>),
    /// It may delete this key.
    Delete(EncodedKey<K>),
    /// It changes or deletes this key's record, which must exist. A missing key is rejected.
    WriteToExisting(EncodedKey<K>),
    /// It looks something up, but the key cannot be read.
    Unreadable,
    /// It belongs to this lookup, and neither reads nor writes a key.
    Other,
    /// It is for another route or method. It is passed on and not counted.
    Foreign,
}

/// What an answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The record exists.
    Found,
    /// The answer points elsewhere, or switches protocols. It counts as a hit, but does not prove that
    /// the record exists.
    Redirected,
    /// The answer is the same whether or not the record exists, as an empty list is.
    Inconclusive,
    /// The record does not exist.
    Absent,
    /// The service failed.
    Error,
    /// The service asks for fewer requests, as HTTP's 429 does.
    Overloaded,
    /// The service declines the request, as with a 401. That says nothing of the record, but the miss
    /// limit counts it as a miss of the caller's.
    Other,
}

/// What a request has that may show it a record which others cannot see.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Credentials {
    /// Nothing, or anyone may learn which records exist.
    None,
    /// Requests with the same seeded hash see the same records.
    Hashed(u64),
    /// There may be some that the lookup cannot read.
    Unreadable,
}
