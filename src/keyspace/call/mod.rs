//! One call through a keyspace, from a layer or from `find`.
//!
//! A read in a calm may be only [`counted`]. Any other is a [`Call`], which takes three steps:
//!
//! 1. [`Call::poll_guards`] follows the call's [`Path`], which answers "not found" or says whether the
//!    key is known. **Every "not found" of the crate's own comes from [`confirmed`] or [`stored`].**
//! 2. [`Call::poll_limit`] takes an unknown key through the miss limit.
//! 3. [`Call::end`] counts the answer, and lets the path and the limit learn from it.

mod admission;
mod confirmed;
pub(crate) mod counted;
mod ending;
mod marked;
pub(crate) mod request;
mod stored;
mod waits;

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use self::admission::Admission;
use self::confirmed::ConfirmedCall;
use self::ending::Ending;
use self::marked::{FoundMark, PrivateRead};
use self::request::{CallContext, Decision, FilterAnswer, KeyedRequest, OwnAnswer, Protocol};
use self::stored::StoredCall;
use super::stages::Stages;
use super::state::{KeyspaceKind, KeyspaceState};
use crate::caller::CallerId;
use crate::counters::{Counter, Event};
use crate::key::Digest;
use crate::limit;
use crate::lookup::{Captured, Credentials, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{Mode, NotStored, Outcome, PassReason};
use crate::scope::{Scope, Tag};

pub(crate) struct Call {
    context: CallContext,
    path: Path,
    admission: Admission,
}

/// Which guard decides the call. Each is a branch of the full path.
enum Path {
    /// A read of a URL that was found lately, under this mark. Its key is not even read.
    FoundUrl(u64),
    /// A read whose key cannot be read, or a request that has none.
    NoKey,
    Confirmed(ConfirmedCall),
    Private(PrivateRead),
    Stored(StoredCall),
    /// A write that may create its record, and so is never rejected.
    Write(KeyedRequest),
}

impl CallContext {
    /// In [`Mode::Off`], a call is only counted.
    #[inline]
    pub(crate) fn new(state: &KeyspaceState, mut stages: Stages, caller: Option<CallerId>) -> Self {
        if state.mode() == Mode::Off {
            stages = Stages { count: stages.count, ..Stages::NONE };
        }
        Self { stages, caller, is_write: false, now: state.clock.now() }
    }
}

impl Call {
    #[inline]
    fn new(context: CallContext, path: Path) -> Self {
        Self { context, path, admission: Admission::NotAsked }
    }

    #[inline]
    pub(crate) fn found_url(context: CallContext, url: u64) -> Self {
        Self { context, path: Path::FoundUrl(url), admission: Admission::KnownKey }
    }

    /// `url` gives the hash of the request's URL, if that decides its key.
    #[inline]
    pub(crate) fn read(
        state: &KeyspaceState,
        context: CallContext,
        request: KeyedRequest,
        url: impl FnOnce() -> Option<u64>,
        credentials: impl FnOnce() -> Credentials,
    ) -> Self {
        if state.mode() == Mode::Off && state.mounted.filter.has_happened() && context.stages.count
        {
            state.counters.add(Counter::FilterPassed(PassReason::Off));
        }
        if state.confirm().is_some() && request.may_be_told {
            return Self::new(context, Path::Confirmed(ConfirmedCall::new(request)));
        }
        let url: Option<u64> = url();
        let mark: FoundMark = FoundMark::new(&request, url, credentials());
        if state.confirm().is_some() {
            return Self::new(context, Path::Private(PrivateRead { request, mark }));
        }
        let is_unfiltered_url: bool = url.is_some() && state.filter.is_none();
        Self::new(context, Path::Stored(StoredCall::new(request, mark, is_unfiltered_url)))
    }

    pub(crate) fn unreadable_read(state: &KeyspaceState, context: CallContext) -> Self {
        if context.stages.filter {
            state.counters.add(Counter::FilterPassed(PassReason::KeyUnreadable));
            // The calm path reads no key, so it would hide a guard that can read none.
            if let Some(confirm) = state.confirm() {
                confirm.calm.note_miss();
            }
        }
        if context.stages.cache {
            state.counters.add(Counter::CachePassed(PassReason::KeyUnreadable));
        }
        Self::new(context, Path::NoKey)
    }

    /// A write to a record that must exist is rejected as a read would be.
    pub(crate) fn write(
        state: &KeyspaceState,
        context: CallContext,
        request: KeyedRequest,
        must_exist: bool,
    ) -> Self {
        let path: Path = match state.kind {
            _ if !must_exist => Path::Write(request),
            KeyspaceKind::Confirmed(_) => Path::Confirmed(ConfirmedCall::new(request)),
            KeyspaceKind::Stored(_) => {
                Path::Stored(StoredCall::new(request, FoundMark::NONE, false))
            }
        };
        Self::new(CallContext { is_write: true, ..context }, path)
    }

    /// A request that neither reads nor writes a key, such as a CORS preflight. The limit takes it for
    /// a write.
    pub(crate) fn other(context: CallContext) -> Self {
        Self::new(CallContext { is_write: true, ..context }, Path::NoKey)
    }

    /// Gives the crate's own "not found", or `None` when the call goes on to the miss limit.
    #[inline]
    pub(crate) fn poll_guards<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Option<OwnAnswer<P::Answer>>> {
        let context: &mut CallContext = &mut self.context;
        let known_if = |is_known: bool| if is_known { Decision::Known } else { Decision::Unknown };
        let decision: Decision<P::Answer> = match (&mut self.path, &state.kind) {
            (Path::Confirmed(call), KeyspaceKind::Confirmed(confirm)) => {
                ready!(call.poll_decide(state, confirm, context, protocol, cx))
            }
            (Path::Stored(call), KeyspaceKind::Stored(stored)) => {
                ready!(call.poll_decide(state, stored, context, protocol, cx))
            }
            (Path::Private(read), _) => known_if(read.mark.is_set(state)),
            (Path::Write(request), _) => known_if(is_write_key_known(state, request, context)),
            _ => return Poll::Ready(None),
        };
        match decision {
            Decision::Answer(own) => {
                self.trace(state, own.outcome, own.why);
                return Poll::Ready(Some(own));
            }
            Decision::Known => self.admission = Admission::KnownKey,
            Decision::Check => self.admission = Admission::of_check(state, &self.context),
            Decision::Unknown => {}
        }
        Poll::Ready(None)
    }

    /// Gives false if the call is refused, which only one that `can_refuse` is.
    #[inline]
    pub(crate) fn poll_limit(
        &mut self,
        state: &KeyspaceState,
        can_refuse: bool,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        let is_admitted: bool =
            ready!(self.admission.poll(state, &mut self.context, can_refuse, cx));
        if !is_admitted {
            state.counters.event(Event::Refused);
            self.trace(state, Outcome::Refused, "the miss limit had no place for the request");
        }
        Poll::Ready(is_admitted)
    }

    #[inline]
    fn trace(&self, state: &KeyspaceState, outcome: Outcome, why: &str) {
        tracing::debug!(
            keyspace = &*state.name,
            outcome = outcome.as_str(),
            key = self.request().and_then(|request| state.key_privacy.for_log(request.key().bytes)),
            "answered without the inner service: {why}"
        );
    }

    #[inline]
    fn request(&self) -> Option<&KeyedRequest> {
        match &self.path {
            Path::FoundUrl(_) | Path::NoKey => None,
            Path::Confirmed(call) => Some(&call.request),
            Path::Private(read) => Some(&read.request),
            Path::Stored(call) => Some(&call.request),
            Path::Write(request) => Some(request),
        }
    }

    #[inline]
    pub(crate) fn key_tag(&self) -> Tag {
        self.request()?.digest.tag()
    }

    #[inline]
    pub(crate) fn is_key_known(&self) -> bool {
        self.admission.is_key_known()
    }

    #[inline]
    fn looks_missing(&self) -> bool {
        match &self.path {
            Path::Confirmed(call) => call.looks_missing(),
            Path::Stored(call) => call.looks_missing,
            _ => false,
        }
    }

    pub(super) fn is_confirmed_to_exist(&self) -> bool {
        matches!(&self.path, Path::Confirmed(call) if call.is_confirmed_to_exist())
    }

    /// What the layers and calls of `find` beneath this call must know of it.
    #[inline]
    pub(crate) fn scope(&self, state: &KeyspaceState) -> Scope {
        let decided_read: Option<Digest> = match &self.path {
            Path::Confirmed(call) if call.has_decided() => Some(call.request.digest),
            Path::Stored(call) => call.slot(),
            _ => None,
        };
        Scope {
            keyspace: state.tag(),
            key: self.key_tag(),
            decided_read: decided_read.and_then(Digest::tag),
            admitted_by: if self.admission.covers_layers_beneath() { state.tag() } else { None },
            ..Scope::NONE
        }
    }

    /// Whether a "not found" from the inner service would be stored.
    #[inline]
    pub(crate) fn would_store(&self) -> bool {
        matches!(&self.path, Path::Stored(call) if call.slot().is_some())
    }

    /// Whether a "not found" rests on a lookup beneath, so that it must not be stored. To a caller who
    /// may not be told, a private record's must be treated as a missing one's is, or `Age` would
    /// tell them apart.
    pub(crate) fn rests_on_other_key(&self, scope: &Scope) -> bool {
        let is_undisclosed: bool = self.request().is_some_and(|request| !request.may_be_told);
        scope.other_key_missed || scope.other_key_looked_up && is_undisclosed
    }

    /// A comment that a guard beneath found missing says nothing of its article, so the article must
    /// not be reported or sent to the confirm query. The miss still counts against the caller.
    #[inline]
    pub(crate) fn forget_key_if_other_missed(&mut self, scope: &Scope) {
        if scope.other_key_missed && self.is_key_known() && matches!(self.path, Path::Confirmed(_))
        {
            self.path = Path::NoKey;
        }
    }

    pub(crate) fn store<A: Send + Sync + 'static>(
        &mut self,
        state: &KeyspaceState,
        captured: Result<Captured<A>, NotStored>,
    ) {
        if let (Path::Stored(call), KeyspaceKind::Stored(stored)) = (&mut self.path, &state.kind) {
            call.store(state, stored, captured);
        }
    }

    /// What a verdict makes of this call, before any layer beneath has had its say.
    #[inline]
    pub(crate) fn outcome_of(&self, verdict: Verdict) -> Outcome {
        let is_empty_list: bool = verdict == Verdict::Inconclusive && self.looks_missing();
        match Outcome::of_read(verdict) {
            Outcome::StorageHit if self.context.is_write || is_empty_list => Outcome::Other,
            outcome => outcome,
        }
    }

    /// Must be called exactly once. There is no verdict if the inner service gave no answer.
    #[inline]
    pub(crate) fn end(
        &mut self,
        state: &Arc<KeyspaceState>,
        outcome: Outcome,
        verdict: Option<Verdict>,
        sender: impl FnOnce() -> Sender,
    ) {
        let ending: Ending = Ending::of(outcome, verdict);
        if self.context.stages.count {
            self.count(state, outcome, ending, sender);
        }
        if !self.context.stages.protects() {
            return;
        }
        let for_limit: limit::Ending = ending.for_limit(verdict, self.looks_missing());
        self.admission.end(state, &self.context, for_limit, ending.is_missing());
        if ending.is_missing()
            && self.context.stages.filter
            && !matches!(self.path, Path::Write(_))
            && let Some(request) = self.request()
        {
            request.count_filter_answer(state);
        }
        if let Some(confirm) = state.confirm()
            && (ending.is_missing() || self.looks_missing() && for_limit != limit::Ending::Found)
            && self.is_outermost_guard(state)
        {
            confirm.calm.note_miss();
        }
        self.end_path(state, ending);
    }

    /// Of layers that are stacked by hand, only one may count a miss against the calm.
    fn is_outermost_guard(&self, state: &KeyspaceState) -> bool {
        let Stages { filter, cache, .. } = self.context.stages;
        filter || cache && !state.mounted.filter.has_happened()
    }

    #[inline]
    fn end_path(&mut self, state: &Arc<KeyspaceState>, ending: Ending) {
        match (&mut self.path, &state.kind) {
            (Path::Confirmed(call), KeyspaceKind::Confirmed(confirm)) => {
                call.end(state, confirm, &self.context, ending);
            }
            (Path::Stored(call), KeyspaceKind::Stored(stored)) => {
                call.end(state, stored, self.context.now, ending);
            }
            (Path::Private(read), _) => read.end(state, ending),
            (Path::FoundUrl(url), _) if ending == Ending::Missing => {
                state.found_lately.note_missing(*url)
            }
            (Path::Write(request), _)
                if ending == Ending::Missing && request.filter_answer == FilterAnswer::Has =>
            {
                state.note_missing(request.digest, self.context.now);
            }
            _ => {}
        }
    }

    #[inline]
    fn count(
        &self,
        state: &KeyspaceState,
        outcome: Outcome,
        ending: Ending,
        sender: impl FnOnce() -> Sender,
    ) {
        state.observer.count(outcome);
        if outcome.is_found() {
            return state.observer.note_found(self.context.caller);
        }
        if ending == Ending::Missing && self.context.is_write {
            state.counters.event(Event::WriteMissed);
        }
        let is_declined: bool = ending == Ending::Declined && !self.is_key_known();
        if is_declined {
            state.counters.event(Event::Declined);
        }
        if ending.is_missing()
            && let Some(request) = self.request()
        {
            let shown: Option<&[u8]> = state.key_privacy.for_report(request.key().bytes);
            state.observer.note_missing(shown, request.distinct_hash(), sender);
        } else if ending.is_missing() || is_declined || outcome == Outcome::Refused {
            state.observer.note_sender(sender);
        }
    }
}

/// A write to a record that the filter has is no more held back than a read of it.
fn is_write_key_known(
    state: &KeyspaceState,
    request: &mut KeyedRequest,
    context: &CallContext,
) -> bool {
    request.ask_filter(state, context.now).is_ok()
        && request.filter_answer == FilterAnswer::Has
        && !state.was_missing_lately(request.digest)
}
