//! One call through a keyspace, from a layer or from `find`: past the guards, through the miss limit,
//! and then what the keyspace learns from its end.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::confirmed::ConfirmedRead;
use super::request::{Circumstances, KeyedRequest, OwnAnswer, Protocol};
use super::stages::Stages;
use super::state::{Certainty, KeyspaceState};
use super::stored::StoredRead;
use super::waits::Wait;
use crate::caller::Caller;
use crate::counters::{Counter, Event};
use crate::label::Label;
use crate::limit::{Ending, Holding, Risk, Ticket};
use crate::lookup::{Captured, Credentials, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{Mode, NotStored, Outcome, PassReason, WaitKind};
use crate::scope::{Scope, Tag};

pub(crate) struct Call {
    pub(crate) circumstances: Circumstances,
    pub(crate) risk: Risk,
    /// What remembers that this request found its record.
    mark: Option<u64>,
    /// Whether any caller may learn that this one found the record.
    is_find_public: bool,
    is_filter_off: bool,
    request: Option<KeyedRequest>,
    confirmed: ConfirmedRead,
    stored: StoredRead,
    ticket: Option<Ticket>,
    limit_wait: Option<Box<Wait>>,
}

impl Call {
    #[inline]
    pub(crate) fn new(state: &KeyspaceState, mut stages: Stages, caller: Option<Caller>) -> Self {
        let is_off = state.mode() == Mode::Off;
        let is_filter_off = is_off && stages.filter;
        if is_off {
            stages = Stages { count: stages.count, ..Stages::NONE };
        }
        let caller = caller.as_ref().map(Caller::id);
        Self {
            circumstances: Circumstances { stages, caller, now: state.clock.now() },
            risk: Risk::UnknownKey,
            mark: None,
            is_find_public: true,
            is_filter_off,
            request: None,
            confirmed: ConfirmedRead::default(),
            stored: StoredRead::default(),
            ticket: None,
            limit_wait: None,
        }
    }

    /// Whether the read skips the guards, since it was found lately under this mark.
    #[inline]
    pub(crate) fn was_found_lately(&mut self, state: &KeyspaceState, mark: u64) -> bool {
        self.mark = Some(mark);
        let was_found = state.found_lately.skips_guards(mark);
        self.risk = if was_found { Risk::KnownKey } else { Risk::UnknownKey };
        was_found
    }

    /// What is found with credentials is marked for those alone, so that no stranger can learn from
    /// the mark that a private record exists.
    #[inline]
    pub(crate) fn read(
        &mut self,
        state: &KeyspaceState,
        request: KeyedRequest,
        credentials: Credentials,
    ) {
        if self.is_filter_off {
            state.counters.add(Counter::FilterPassed(PassReason::Off));
        }
        let url = self.mark;
        let credentials = match credentials {
            // The key's own mark would be shared with every caller who may be told.
            Credentials::None if url.is_none() && !request.may_be_told => Credentials::Unreadable,
            credentials => credentials,
        };
        self.is_find_public = matches!(credentials, Credentials::None);
        self.mark = match credentials {
            Credentials::None => url.or(Some(request.digest.low())),
            Credentials::Hashed(hash) => Some(url.unwrap_or(request.digest.low()) ^ hash),
            Credentials::Unreadable => None,
        };
        if let Some(mark) = self.mark.filter(|_| self.mark != url && request.is_answer_seen) {
            self.was_found_lately(state, mark);
        }
        self.request = Some(request);
    }

    pub(crate) fn write(&mut self, request: Option<KeyedRequest>) {
        (self.risk, self.request) = (Risk::Write, request);
    }

    pub(crate) fn key_tag(&self) -> Tag {
        self.request.as_ref()?.digest.tag()
    }

    /// Gives the crate's own "not found", or `None` when the call goes on to the miss limit.
    #[inline]
    pub(crate) fn poll_guards<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Option<OwnAnswer<P::Answer>>> {
        let (Some(request), false) = (&mut self.request, self.risk == Risk::KnownKey) else {
            return Poll::Ready(None);
        };
        let Circumstances { stages, now, .. } = self.circumstances;
        let read = (&mut *request, &mut self.circumstances);
        let own = match &state.certainty {
            _ if !stages.guards() => request.ask_filter(state, now).ok().and(None),
            Certainty::Confirmed(confirm) => {
                ready!(self.confirmed.poll_answer((state, confirm), read, protocol, cx))
            }
            Certainty::Stored(stored) => {
                ready!(self.stored.poll_answer((state, stored), read, protocol, cx))
            }
        };
        match &own {
            Some(own) => self.trace(state, own.outcome, own.why),
            None if self.risk == Risk::UnknownKey && self.is_key_known(state) => {
                self.risk = Risk::KnownKey;
            }
            None => {}
        }
        Poll::Ready(own)
    }

    #[inline]
    fn is_key_known(&self, state: &KeyspaceState) -> bool {
        let Some(request) = self.request.as_ref().filter(|request| !request.looks_missing) else {
            return false;
        };
        let is_marked = |mark| state.found_lately.contains(mark);
        self.confirmed.exists
            || request.filter_lacks == Some(false)
            || self.mark.is_some_and(is_marked)
            || request.may_be_told && is_marked(request.digest.low())
    }

    /// False for a known key, unless its caller had to take a place in the limit.
    #[inline]
    pub(crate) fn may_miss(&self) -> bool {
        self.risk != Risk::KnownKey || self.ticket.as_ref().is_some_and(Ticket::holds_place)
    }

    pub(super) fn is_confirmed_to_exist(&self) -> bool {
        self.confirmed.exists
    }

    /// Gives false if the call is refused, which only one that `can_refuse` is.
    #[inline]
    pub(crate) fn poll_limit(
        &mut self,
        state: &KeyspaceState,
        can_refuse: bool,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        let Circumstances { stages, caller, now } = self.circumstances;
        // A layer further out has taken a place for this call, and waiting for a second could be
        // waiting for itself.
        if self.ticket.is_none() && stages.limit && Scope::outer().place_held_in != state.tag() {
            let holding = match state.mode() {
                _ if !can_refuse => Holding::Never,
                Mode::Enforce => Holding::Hold,
                _ => Holding::Shadow,
            };
            if self.ticket.insert(state.limit.enter(caller, self.risk, holding, now)).is_waiting() {
                self.limit_wait = Some(Box::new(Wait::begin(state, WaitKind::Limit, now)));
            }
        }
        let (Some(ticket), Some(wait)) = (&mut self.ticket, &self.limit_wait) else {
            return Poll::Ready(true);
        };
        let is_admitted = ready!(ticket.poll_admitted(cx));
        (self.circumstances.now, self.limit_wait) = (wait.end(state), None);
        if !is_admitted {
            state.counters.event(Event::Refused);
            self.trace(state, Outcome::Refused, "the miss limit had no place for the request");
        }
        Poll::Ready(is_admitted)
    }

    #[inline]
    fn trace(&self, state: &KeyspaceState, outcome: Outcome, why: &str) {
        let shown = self.request.as_ref().filter(|_| state.log_keys);
        tracing::debug!(
            keyspace = &*state.name,
            outcome = outcome.as_str(),
            key = shown.map(|request| Label::new(request.key().bytes).to_string()),
            "answered without the inner service: {why}"
        );
    }

    /// What the layers and calls of `find` beneath this call must know of it.
    #[inline]
    pub(crate) fn scope(&self, state: &KeyspaceState) -> Scope {
        let looked_missing =
            |request: &&KeyedRequest| request.looks_missing || self.confirmed.exists;
        let read_in_hand = match state.certainty {
            Certainty::Confirmed(_) => {
                self.request.as_ref().filter(looked_missing).map(|r| r.digest)
            }
            Certainty::Stored(_) => self.stored.slot(),
        };
        let holds_place = self.ticket.as_ref().is_some_and(Ticket::holds_place);
        Scope {
            keyspace: state.tag(),
            key: self.key_tag(),
            read_in_hand: read_in_hand.and_then(|digest| digest.tag()),
            place_held_in: state.tag().filter(|_| holds_place),
            ..Scope::NONE
        }
    }

    /// Whether a "not found" from the inner service would be stored.
    #[inline]
    pub(crate) fn would_store(&self) -> bool {
        self.stored.slot().is_some()
    }

    /// Whether a "not found" rests on a lookup beneath, so that it must not be stored. To a caller who
    /// may not be told, a private record's must be treated as a missing one's is, or `Age` would
    /// tell them apart.
    pub(crate) fn is_second_hand(&self, scope: &Scope) -> bool {
        let is_undisclosed = self.request.as_ref().is_some_and(|request| !request.may_be_told);
        scope.is_second_hand || scope.has_looked_up_other && is_undisclosed
    }

    /// A comment that a guard beneath found missing says nothing of its article, so the article must
    /// not be reported or sent to the confirm query. The miss still counts against the caller.
    #[inline]
    pub(crate) fn disown_miss_of_other_key(&mut self, state: &KeyspaceState, scope: &Scope) {
        if scope.is_second_hand && self.risk == Risk::KnownKey && state.confirm().is_some() {
            self.request = None;
        }
    }

    pub(crate) fn store<A: Send + Sync + 'static>(
        &mut self,
        state: &KeyspaceState,
        captured: Result<Captured<A>, NotStored>,
    ) {
        if let Some(stored) = state.stored() {
            self.stored.store((state, stored), captured);
        }
    }

    /// What a verdict makes of this call, before any layer beneath has had its say.
    #[inline]
    pub(crate) fn outcome_of(&self, verdict: Verdict) -> Outcome {
        match verdict {
            Verdict::Error => Outcome::Error,
            Verdict::Absent => Outcome::EmptyHit,
            Verdict::Inconclusive if self.looks_missing() => Outcome::Other,
            Verdict::Found | Verdict::Redirected | Verdict::Inconclusive
                if self.risk != Risk::Write =>
            {
                Outcome::StorageHit
            }
            _ => Outcome::Other,
        }
    }

    fn looks_missing(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.looks_missing)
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
        let Circumstances { stages, now, .. } = self.circumstances;
        let ending = match verdict {
            _ if outcome.is_missing() => Ending::Missing,
            Some(Verdict::Inconclusive) if self.looks_missing() => Ending::Missing,
            Some(Verdict::Found | Verdict::Redirected | Verdict::Inconclusive) => Ending::Found,
            Some(Verdict::Other) => Ending::Declined,
            None if outcome != Outcome::Error => Ending::Abandoned,
            _ => Ending::Failed,
        };
        if let Some(ticket) = self.ticket.take() {
            state.limit.leave(ticket, ending, now);
        }
        if stages.count {
            state.observer.count(outcome);
            if outcome == Outcome::EmptyHit && self.risk == Risk::Write {
                state.counters.event(Event::WriteMissed);
            }
            if let Some(request) = self.request.as_ref().filter(|_| outcome.is_missing()) {
                let key = (!state.has_secret_keys.has_happened()).then_some(request.key().bytes);
                state.observer.note_missing(key, request.distinct_hash(), sender);
            } else if outcome.is_missing() || outcome == Outcome::Refused {
                state.observer.note_sender(sender);
            } else if outcome.is_found() {
                state.observer.note_found(self.circumstances.caller);
            } else if ending == Ending::Declined && self.risk != Risk::KnownKey {
                state.counters.event(Event::Declined);
                state.observer.note_sender(sender);
            }
        }
        if !stages.protects() {
            return;
        }
        match ending {
            Ending::Missing => state.limit.note_unknown_key(true, now),
            Ending::Found | Ending::Abandoned if self.risk == Risk::UnknownKey => {
                state.limit.note_unknown_key(ending != Ending::Found, now);
            }
            _ => {}
        }
        if let Some(stored) = state.stored() {
            self.stored.end(stored, matches!(ending, Ending::Found | Ending::Declined));
        }
        // An empty list must not make its key known.
        let says_nothing = verdict == Some(Verdict::Inconclusive) && self.risk != Risk::KnownKey;
        if outcome.is_missing() {
            self.learn_missing(state, outcome);
        } else if outcome.is_found() && !says_nothing {
            // An application cache may still hold a row that the confirm query knows is deleted.
            let is_stale = outcome == Outcome::CacheHit && state.confirm().is_some();
            self.learn_found(state, verdict == Some(Verdict::Found) && !is_stale);
        }
    }

    /// `is_proof` is false for a hit that does not show the record, such as a redirect.
    #[inline]
    fn learn_found(&self, state: &Arc<KeyspaceState>, is_proof: bool) {
        let Some(request) = self.request.as_ref().filter(|_| is_proof || !self.looks_missing())
        else {
            return;
        };
        let was_missed =
            || state.stored().is_some_and(|s| s.negative.was_stored_lately(request.digest));
        self.mark.into_iter().for_each(|mark| state.found_lately.note_found(mark, was_missed));
        if request.filter_lacks.is_none() || self.confirmed.exists {
            // Whatever its URL, the key is now known to all who may be told.
            state.found_lately.note_found(request.digest.low(), || true);
        }
        match &state.certainty {
            Certainty::Confirmed(confirm) if is_proof => {
                self.confirmed.found((state, confirm), request, &self.circumstances);
            }
            Certainty::Confirmed(_) => {}
            Certainty::Stored(stored) => {
                self.stored.found(state, stored, request);
                if self.is_find_public {
                    stored.negative.note_found(request.digest);
                }
            }
        }
    }

    #[inline]
    fn learn_missing(&self, state: &KeyspaceState, outcome: Outcome) {
        // The crate's own answers teach nothing of the marks, which a flood of them would only read.
        if outcome == Outcome::EmptyHit {
            self.mark.into_iter().for_each(|mark| state.found_lately.note_missing(mark));
        }
        let Some(request) = &self.request else { return };
        if outcome == Outcome::EmptyHit
            && request.may_be_told
            && self.mark != Some(request.digest.low())
        {
            state.found_lately.note_missing(request.digest.low());
        }
        if self.circumstances.stages.filter {
            match request.filter_lacks {
                Some(true) => state.counters.event(Event::FilterLacked),
                Some(false) => state.counters.event(Event::FalsePositive),
                None if request.may_be_told || self.risk == Risk::Write || !state.can_reject() => {}
                None => state.counters.add(Counter::FilterPassed(PassReason::Undisclosed)),
            }
        }
        state.confirm().into_iter().for_each(|confirm| self.confirmed.missing(confirm, request));
    }
}
