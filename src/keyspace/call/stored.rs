//! A key in a keyspace with no confirm query.
//!
//! There are two ways to "not found": the filter lacks the key, or this very request got that answer
//! a while ago. With a feed, either holds only after a read of the feed that began after the request.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::ending::Ending;
use super::marked::FoundMark;
use super::request::{
    CallContext, Decision, FilterAnswer, KeyedRequest, OwnAnswer, Protocol, Purpose,
};
use super::waits::Wait;
use crate::checks::Check;
use crate::clock::{LazyTimeout, Moment};
use crate::counters::{Counter, Event};
use crate::feed::follow::NextRead;
use crate::key::Digest;
use crate::keyspace::state::{KeyspaceState, Stored};
use crate::keyspace::unannounced::found_by_check;
use crate::lookup::Captured;
use crate::negative::fill::{Fill, Joined};
use crate::negative::in_flight::LookupEnd;
use crate::negative::store::{NegativeStore, StorePermit};
use crate::outcome::{Mode, NotStored, Outcome, PassReason, WaitKind};
use crate::scope::Scope;

pub(super) struct StoredCall {
    pub(super) request: KeyedRequest,
    mark: FoundMark,
    /// Whether this is the drop-in's kind of read: of a URL, in a keyspace with no filter.
    is_unfiltered_url: bool,
    waiting: Option<Box<(Awaited, Wait)>>,
    feed_read: FeedRead,
    has_waited_for_equal: bool,
    /// The filter lacks the key, and the request goes on all the same.
    pub(super) looks_missing: bool,
    /// Held while this request is the one check in flight.
    check: Option<Check>,
    /// The right to store the inner service's answer.
    fill: Option<Fill>,
}

enum Awaited {
    Feed(NextRead),
    EqualRequest(LookupEnd, LazyTimeout),
}

/// The read of the feed that this request waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FeedRead {
    NotAwaited,
    InTime,
    TooLate,
}

/// What one look at the filter and the cache came to.
enum Attempt<A> {
    Answer(OwnAnswer<A>),
    /// The request goes to the inner service.
    Pass,
    /// Look again, after any wait that has just begun.
    Retry,
}

impl StoredCall {
    #[inline]
    pub(super) fn new(request: KeyedRequest, mark: FoundMark, is_unfiltered_url: bool) -> Self {
        Self {
            request,
            mark,
            is_unfiltered_url,
            waiting: None,
            feed_read: FeedRead::NotAwaited,
            has_waited_for_equal: false,
            looks_missing: false,
            check: None,
            fill: None,
        }
    }

    #[inline]
    pub(super) fn poll_decide<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        context: &mut CallContext,
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Decision<P::Answer>> {
        if self.waiting.is_none()
            && self.request.purpose.sees_answer()
            && self.mark.is_always_found(state)
        {
            return Poll::Ready(Decision::Known);
        }
        loop {
            if self.waiting.is_some() {
                context.now = ready!(self.poll_wait(state, stored, cx));
            }
            match self.attempt(state, stored, context, protocol) {
                Attempt::Answer(own) => return Poll::Ready(Decision::Answer(own)),
                Attempt::Pass if self.check.is_some() => return Poll::Ready(Decision::Check),
                Attempt::Pass if self.is_known(state, stored) => {
                    return Poll::Ready(Decision::Known);
                }
                Attempt::Pass => return Poll::Ready(Decision::Unknown),
                Attempt::Retry => {}
            }
        }
    }

    #[inline]
    fn attempt<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        &CallContext { stages, now, .. }: &CallContext,
        protocol: &mut P,
    ) -> Attempt<P::Answer> {
        let may_answer: Result<(), PassReason> = self.may_answer(state);
        self.request.filter_answer = FilterAnswer::None;
        let filter_readiness: Result<(), PassReason> =
            may_answer.and_then(|()| self.request.ask_filter(state, now));
        let may_reject: bool = stages.filter && !self.looks_missing;
        if may_reject && self.request.filter_answer == FilterAnswer::Lacks {
            return self.reject(state, stored, now, protocol);
        }
        let attempt: Attempt<P::Answer> = match may_answer {
            _ if !stages.cache || !self.is_worth_storing(stored, protocol) => Attempt::Pass,
            Ok(()) => self.replay(state, stored, now, protocol),
            Err(reason) => pass_uncached(state, reason),
        };
        let is_last: bool = !matches!(attempt, Attempt::Retry);
        if is_last
            && may_reject
            && state.filter.is_some()
            && let Err(reason) = filter_readiness
        {
            state.counters.add(Counter::FilterPassed(reason));
        }
        attempt
    }

    #[inline]
    fn may_answer(&self, state: &KeyspaceState) -> Result<(), PassReason> {
        self.request.ensure_short_key()?;
        match self.feed_read {
            FeedRead::NotAwaited => state.feed_readiness(),
            FeedRead::InTime => Ok(()),
            FeedRead::TooLate => Err(PassReason::FeedBehind),
        }
    }

    /// Getting ready to store a 404 is wasted on a 200. So where many new URLs are found, it is done
    /// only for one that was missing lately.
    #[inline]
    fn is_worth_storing(&self, stored: &Stored, protocol: &impl Protocol) -> bool {
        if self.request.purpose == Purpose::Write || !protocol.can_replay() {
            return false;
        }
        let is_busy: bool = self.is_unfiltered_url && stored.new_urls_found.is_reached();
        !is_busy || stored.negative.was_missing_lately(self.request.digest)
    }

    /// The filter lacks the key.
    #[inline]
    fn reject<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        now: Moment,
        protocol: &mut P,
    ) -> Attempt<P::Answer> {
        if self.begin_feed_wait(state, stored, now) {
            return Attempt::Retry;
        }
        self.looks_missing = true;
        let nth: u64 = state.counters.add_many(Counter::Event(Event::Rejectable), 1);
        if state.mode() != Mode::Enforce {
            state.counters.event(Event::Shadowed);
            return Attempt::Retry;
        }
        if self.request.purpose != Purpose::MayExist {
            self.check = stored.checks.begin(nth, self.request.digest, now);
        }
        if self.check.is_some() {
            state.counters.event(Event::Checked);
            return Attempt::Pass;
        }
        let Some(answer) = protocol.rejection() else { return Attempt::Retry };
        Attempt::Answer(OwnAnswer {
            answer,
            outcome: Outcome::Rejected,
            why: "the filter lacks the key",
        })
    }

    /// Replays a stored answer, or gets the right to store one.
    #[inline]
    fn replay<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        now: Moment,
        protocol: &mut P,
    ) -> Attempt<P::Answer> {
        let key: Digest = self.request.digest;
        let Some(variant) = protocol.variant(key) else {
            return pass_uncached(state, PassReason::CallerUnknown);
        };
        let entry: Result<P::Answer, Digest> =
            stored.negative.find(key, variant, now, |absence, age| protocol.replay(absence, age));
        match entry {
            Ok(answer) => self.answer_from_entry(state, stored, answer, now),
            Err(_) if self.fill.is_some() => Attempt::Pass,
            Err(slot) => match stored.negative.permit(key, slot, now) {
                Some(permit) => self.begin_fill(state, &stored.negative, permit, now, protocol),
                None => pass_uncached(state, PassReason::HeldOff),
            },
        }
    }

    #[inline]
    fn answer_from_entry<A>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        answer: A,
        now: Moment,
    ) -> Attempt<A> {
        if state.mode() != Mode::Enforce {
            state.counters.event(Event::ReplayShadowed);
            return Attempt::Pass;
        }
        if self.begin_feed_wait(state, stored, now) {
            return Attempt::Retry;
        }
        self.fill = None;
        Attempt::Answer(if self.has_waited_for_equal {
            let why: &str = "an equal request has just been answered \"not found\"";
            OwnAnswer { answer, outcome: Outcome::Coalesced, why }
        } else {
            let why: &str = "an equal request was answered \"not found\" lately";
            OwnAnswer { answer, outcome: Outcome::NegativeHit, why }
        })
    }

    /// Single-flight: equal requests wait for the first, so that they make one call of the inner service.
    #[inline(never)]
    fn begin_fill<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        negative: &Arc<NegativeStore>,
        permit: StorePermit,
        now: Moment,
        protocol: &P,
    ) -> Attempt<P::Answer> {
        // A request waits once, and never for a layer further out that is handling this very request.
        let must_not_wait: bool = self.has_waited_for_equal
            || Scope::outer().decided_read == permit.slot.tag()
            || state.mode() != Mode::Enforce;
        if must_not_wait {
            self.fill = Some(Fill::alone(permit, self.has_waited_for_equal));
            return Attempt::Pass;
        }
        match Fill::join(negative, permit) {
            Joined::Wait(end) => {
                let wait: Wait = Wait::begin(state, WaitKind::EqualRequest, now);
                self.waiting =
                    Some(Box::new((Awaited::EqualRequest(end, LazyTimeout::default()), wait)));
                Attempt::Retry
            }
            Joined::TableFull(fill) => {
                self.fill = Some(fill);
                pass_uncached(state, PassReason::StorageSlow)
            }
            Joined::Fill(fill) => {
                let is_leading: bool = self.fill.insert(fill).is_leading();
                if !negative.was_missing_lately(self.request.digest) {
                    return Attempt::Pass;
                }
                protocol.note_split(self.request.distinct_hash(), permit.slot);
                // The leader before this one may have stored its answer since this one looked.
                if is_leading { Attempt::Retry } else { Attempt::Pass }
            }
        }
    }

    /// Returns false if there is no feed, or this request has had its read.
    #[inline]
    fn begin_feed_wait(&mut self, state: &KeyspaceState, stored: &Stored, now: Moment) -> bool {
        if self.feed_read == FeedRead::NotAwaited
            && let Some(feed) = &stored.feed
        {
            let read: Awaited = Awaited::Feed(NextRead::join(feed));
            self.waiting = Some(Box::new((read, Wait::begin(state, WaitKind::Feed, now))));
        }
        self.waiting.is_some()
    }

    /// Gives the time at which the wait ended.
    #[inline(never)]
    fn poll_wait(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        cx: &mut Context<'_>,
    ) -> Poll<Moment> {
        let (awaited, wait) = self.waiting.as_deref_mut().expect("the request is waiting");
        match awaited {
            Awaited::Feed(read) => {
                let feed = stored.feed.as_ref().expect("only a keyspace with a feed waits for it");
                let is_in_time: bool = ready!(read.poll_may_answer(feed, cx));
                self.feed_read = if is_in_time { FeedRead::InTime } else { FeedRead::TooLate };
            }
            // It then takes only what the cache holds, so an unstored answer is never shared.
            Awaited::EqualRequest(end, timeout) => {
                if end.poll_unpin(cx).is_pending() {
                    ready!(timeout.poll_elapsed(stored.negative.settings.max_wait, cx));
                    state.counters.add(Counter::CachePassed(PassReason::StorageSlow));
                }
                self.has_waited_for_equal = true;
            }
        }
        let now: Moment = wait.end(state);
        self.waiting = None;
        Poll::Ready(now)
    }

    #[inline]
    fn is_known(&self, state: &KeyspaceState, stored: &Stored) -> bool {
        if self.looks_missing {
            return false;
        }
        if self.mark.is_set(state) {
            return true;
        }
        let key: Digest = self.request.digest;
        let is_key_known: bool = self.request.filter_answer == FilterAnswer::Has
            || self.request.may_be_told && state.found_lately.contains(key.low());
        is_key_known && !stored.negative.was_missing_lately(key)
    }

    /// The entry that a "not found" from the inner service would be stored as.
    #[inline]
    pub(super) fn slot(&self) -> Option<Digest> {
        self.fill.as_ref().map(Fill::slot)
    }

    pub(super) fn store<A: Send + Sync + 'static>(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        captured: Result<Captured<A>, NotStored>,
    ) {
        let Some(fill) = self.fill.take() else { return };
        match fill.store(&stored.negative, captured, state.clock.now()) {
            Ok(()) => state.counters.event(Event::Stored),
            Err(reason) => state.counters.add(Counter::NotStored(reason)),
        }
    }

    #[inline]
    pub(super) fn end(
        &mut self,
        state: &Arc<KeyspaceState>,
        stored: &Stored,
        now: Moment,
        ending: Ending,
    ) {
        // Equal requests go on now, even if the call's future is kept.
        if let Some(fill) = self.fill.take()
            && (ending.is_hit() || ending == Ending::Declined)
        {
            fill.end_unshared(&stored.negative);
        }
        match ending {
            Ending::Record | Ending::CachedRecord => self.end_found(state, stored),
            // A redirect does not show that the filter was wrong.
            Ending::Redirect if !self.looks_missing => self.end_found(state, stored),
            Ending::Missing => self.end_missing(state, stored, now),
            _ => {}
        }
    }

    #[inline]
    fn end_found(&self, state: &Arc<KeyspaceState>, stored: &Stored) {
        let key: Digest = self.request.digest;
        let was_missing_lately: bool = stored.negative.was_missing_lately(key);
        self.mark.note_found(state, || was_missing_lately);
        if was_missing_lately && self.mark.is_public {
            stored.negative.note_found(key);
        }
        let helps_others: bool = self.request.may_be_told || state.filter.is_some();
        if helps_others && self.request.filter_answer == FilterAnswer::None {
            // Whatever its URL, the key is now known to all who may be told.
            state.found_lately.note_found(key.low(), || true);
        }
        if self.is_unfiltered_url {
            stored.new_urls_found.count();
        }
        if self.looks_missing {
            found_by_check(state, stored, self.request.key());
        }
    }

    fn end_missing(&self, state: &KeyspaceState, stored: &Stored, now: Moment) {
        self.mark.note_missing(state);
        if self.request.may_be_told && !self.mark.is_for_key(&self.request) {
            state.found_lately.note_missing(self.request.digest.low());
        }
        stored.negative.note_missing(self.request.digest, now);
    }
}

fn pass_uncached<A>(state: &KeyspaceState, reason: PassReason) -> Attempt<A> {
    state.counters.add(Counter::CachePassed(reason));
    Attempt::Pass
}
