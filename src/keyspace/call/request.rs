//! A request with a key, and what the guards can decide about it.

use std::any::Any;
use std::time::Duration;

use crate::caller::CallerId;
use crate::clock::Moment;
use crate::confirm::breaker::Route;
use crate::counters::{Counter, Event};
use crate::key::{Digest, EncodedKey, HashedKey, MAX_KEY_BYTES};
use crate::keyspace::stages::Stages;
use crate::keyspace::state::KeyspaceState;
use crate::limit::Arrival;
use crate::outcome::{Outcome, PassReason};

/// What the guards need of a request's protocol.
pub(crate) trait Protocol {
    type Answer;

    /// A "not found" of the crate's own making, if one can be made.
    fn rejection(&mut self) -> Option<Self::Answer>;

    fn route(&self) -> Route;

    /// Whether the protocol can store and replay answers at all.
    fn can_replay(&self) -> bool;

    /// A digest of the key and all else that the answer may depend on, if that can be known.
    fn variant(&mut self, key: Digest) -> Option<Digest>;

    /// An answer from one stored `age` ago, or `None` if that does not fit this request.
    fn replay(&self, absence: &dyn Any, age: Duration) -> Option<Self::Answer>;

    /// The request found no stored answer, although its key was missing lately.
    fn note_split(&self, _key: u64, _slot: Digest) {}
}

pub(crate) enum Decision<A> {
    /// The crate says "not found" itself.
    Answer(OwnAnswer<A>),
    /// The key is known to exist, so the request goes straight to the inner service.
    Known,
    /// The key looks missing, and goes to the inner service as a check. Checks have a bound of their
    /// own, so they do not wait in the miss limit.
    Check,
    /// The request goes to the miss limit.
    Unknown,
}

/// An answer that the crate gives without the inner service.
pub(crate) struct OwnAnswer<A> {
    pub(crate) answer: A,
    pub(crate) outcome: Outcome,
    /// For the trace.
    pub(super) why: &'static str,
}

/// What is true of a call whether or not it has a key.
#[derive(Clone, Copy)]
pub(crate) struct CallContext {
    pub(super) stages: Stages,
    pub(super) caller: Option<CallerId>,
    pub(super) is_write: bool,
    /// When the call began, or last stopped waiting.
    pub(super) now: Moment,
}

impl CallContext {
    #[inline]
    pub(super) fn arrival(&self) -> Arrival {
        Arrival { caller: self.caller, is_write: self.is_write }
    }
}

/// Why the key is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A read of one record, through a layer or `find`.
    Read,
    /// A read whose answer is the same for a missing key, as an empty list is.
    List,
    /// A write that fails unless its record exists.
    Write,
    /// One of the keys of `find_many`.
    FindMany,
    /// One of the keys of `existing`.
    Existing,
    MayExist,
}

impl Purpose {
    /// Whether the keyspace will see what storage answers.
    pub(super) fn sees_answer(self) -> bool {
        !matches!(self, Self::Existing | Self::MayExist)
    }

    /// Whether that answer would show the record, and so a fault of the confirm query.
    pub(super) fn can_show_fault(self) -> bool {
        matches!(self, Self::Read | Self::FindMany)
    }

    pub(super) fn is_one_of_many(self) -> bool {
        matches!(self, Self::FindMany | Self::Existing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FilterAnswer {
    /// There is no filter, it was not asked, or it cannot be trusted now.
    None,
    Has,
    Lacks,
}

pub(crate) struct KeyedRequest {
    key: EncodedKey<()>,
    pub(super) digest: Digest,
    pub(super) purpose: Purpose,
    /// Whether the crate may tell this caller that the key is missing. If not, the filter and the
    /// confirm query must change nothing for it, not even how long it waits.
    pub(super) may_be_told: bool,
    pub(super) filter_answer: FilterAnswer,
}

impl KeyedRequest {
    #[inline]
    pub(crate) fn new<K>(
        state: &KeyspaceState,
        key: EncodedKey<K>,
        purpose: Purpose,
        may_be_told: bool,
    ) -> Self {
        Self {
            digest: state.digest(key.as_bytes()),
            key: key.untyped(),
            purpose,
            may_be_told,
            filter_answer: FilterAnswer::None,
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> HashedKey<'_> {
        HashedKey { bytes: self.key.as_bytes(), digest: self.digest }
    }

    /// Tells missing keys apart in the report.
    pub(super) fn distinct_hash(&self) -> u64 {
        self.digest.low() ^ self.key.qualifier
    }

    #[inline]
    pub(super) fn ensure_short_key(&self) -> Result<(), PassReason> {
        if self.key.as_bytes().len() > MAX_KEY_BYTES {
            return Err(PassReason::KeyTooLong);
        }
        Ok(())
    }

    /// Sets `filter_answer`. The error says why a filter that could be asked has no answer.
    #[inline]
    pub(super) fn ask_filter(
        &mut self,
        state: &KeyspaceState,
        now: Moment,
    ) -> Result<(), PassReason> {
        self.filter_answer = FilterAnswer::None;
        if self.may_be_told
            && let Some(filter) = &state.filter
        {
            let lacks: bool = filter.lacks(self.key(), now)?;
            self.filter_answer = if lacks { FilterAnswer::Lacks } else { FilterAnswer::Has };
        }
        Ok(())
    }

    /// The key was missing. Counts what the filter had said of it.
    #[inline]
    pub(super) fn count_filter_answer(&self, state: &KeyspaceState) {
        match self.filter_answer {
            FilterAnswer::Lacks => state.counters.event(Event::FilterLacked),
            FilterAnswer::Has => state.counters.event(Event::FalsePositive),
            FilterAnswer::None if !self.may_be_told && state.can_reject() => {
                state.counters.add(Counter::FilterPassed(PassReason::Undisclosed));
            }
            FilterAnswer::None => {}
        }
    }
}
