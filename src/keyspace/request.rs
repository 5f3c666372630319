//! A request with a key, as both paths see it.

use std::any::Any;
use std::time::Duration;

use super::stages::Stages;
use super::state::KeyspaceState;
use crate::caller::CallerId;
use crate::clock::Moment;
use crate::counters::Counter;
use crate::key::{Digest, EncodedKey, HashedKey, MAX_KEY_BYTES};
use crate::outcome::{Outcome, PassReason};

/// Makes a request's answers in its own protocol.
pub(crate) trait Protocol {
    type Answer;

    /// A "not found" of the crate's own making, if one can be made.
    fn rejection(&mut self) -> Option<Self::Answer>;

    /// A digest of the key and all else that the answer may depend on, if that can be known.
    fn variant(&mut self, key: Digest) -> Option<Digest>;

    /// An answer from one stored `age` ago, or `None` if that does not fit this request.
    fn replay(&self, absence: &dyn Any, age: Duration) -> Option<Self::Answer>;

    /// The request found no entry, although one was lately stored for its key.
    fn note_split(&self, _key: u64, _slot: Digest) {}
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
pub(crate) struct Circumstances {
    pub(crate) stages: Stages,
    pub(crate) caller: Option<CallerId>,
    /// When the call began, or last stopped waiting.
    pub(crate) now: Moment,
}

pub(crate) struct KeyedRequest {
    pub(super) key: EncodedKey<()>,
    pub(super) digest: Digest,
    /// Whether the crate may tell this caller that the key is missing.
    pub(crate) may_be_told: bool,
    pub(crate) may_be_replayed: bool,
    pub(super) may_be_checked: bool,
    /// False if the keyspace will not see what storage answers.
    pub(super) is_answer_seen: bool,
    /// False for keys that one caller asks about together.
    pub(super) is_alone: bool,
    /// `None` if the filter was not asked, or had no say.
    pub(super) filter_lacks: Option<bool>,
    /// Whether the request goes on although nothing speaks for its key, and something against it.
    pub(super) looks_missing: bool,
}

impl KeyedRequest {
    #[inline]
    pub(crate) fn new<K>(state: &KeyspaceState, key: EncodedKey<K>) -> Self {
        Self {
            digest: state.digest(key.as_bytes()),
            key: key.untyped(),
            may_be_told: true,
            may_be_replayed: true,
            may_be_checked: true,
            is_answer_seen: true,
            is_alone: true,
            filter_lacks: None,
            looks_missing: false,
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
    pub(super) fn fits(&self) -> Result<(), PassReason> {
        (self.key.as_bytes().len() <= MAX_KEY_BYTES).then_some(()).ok_or(PassReason::KeyTooLong)
    }

    /// Sets `filter_lacks`, or says why the filter has no say.
    #[inline]
    pub(super) fn ask_filter(
        &mut self,
        state: &KeyspaceState,
        now: Moment,
    ) -> Result<(), PassReason> {
        self.filter_lacks = None;
        if let Some(filter) = state.filter.as_ref().filter(|_| self.may_be_told) {
            self.filter_lacks = Some(filter.lacks(self.key(), now)?);
        }
        Ok(())
    }

    /// The guard is unsure, so the request goes on to the miss limit.
    pub(super) fn pass<A>(&self, state: &KeyspaceState, reason: PassReason) -> Option<A> {
        state.counters.add(Counter::FilterPassed(reason));
        None
    }
}
