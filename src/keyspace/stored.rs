//! A read in a keyspace with no confirm query, from top to bottom.
//!
//! There are two ways to "not found": the filter lacks the key, or this very request got that answer
//! a while ago. With a feed, either holds only after a read of the feed that began after the request.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::request::{Circumstances, KeyedRequest, OwnAnswer, Protocol};
use super::state::{KeyspaceState, Stored};
use super::suspects::found_by_check;
use super::waits::Wait;
use crate::checks::Check;
use crate::clock::{LazyTimeout, Moment};
use crate::counters::{Counter, Event};
use crate::feed::follow::NextRead;
use crate::key::Digest;
use crate::lookup::Captured;
use crate::negative::fill::{Fill, Joined};
use crate::negative::in_flight::LookupEnd;
use crate::negative::store::StorePermit;
use crate::outcome::{Mode, NotStored, Outcome, PassReason, WaitKind};
use crate::scope::Scope;

enum Awaited {
    Feed(NextRead),
    EqualRequest(LookupEnd, LazyTimeout),
}

/// `Continue` asks for a new decision, after any wait that has just begun.
type Decision<A> = ControlFlow<Option<OwnAnswer<A>>>;

#[derive(Default)]
pub(super) struct StoredRead {
    waiting: Option<Box<(Awaited, Wait)>>,
    /// Whether the read of the feed that this request waited for came in time.
    is_caught_up: Option<bool>,
    has_waited_for_equal: bool,
    check: Option<Check>,
    /// The right to store the inner service's answer.
    fill: Option<Fill>,
}

impl StoredRead {
    /// Gives the crate's own "not found", or `None` when the request goes on.
    #[inline]
    pub(super) fn poll_answer<P: Protocol>(
        &mut self,
        (state, stored): (&KeyspaceState, &Stored),
        (request, call): (&mut KeyedRequest, &mut Circumstances),
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Option<OwnAnswer<P::Answer>>> {
        loop {
            if self.waiting.is_some() {
                ready!(self.poll_wait(state, stored, &mut call.now, cx));
            }
            let may_answer = request.fits().and(match self.is_caught_up {
                None => state.feed_readiness(),
                Some(is_caught_up) => is_caught_up.then_some(()).ok_or(PassReason::FeedBehind),
            });
            let filter_has_say = may_answer.and_then(|()| request.ask_filter(state, call.now));
            let rejects = call.stages.filter && !request.looks_missing;
            let decision =
                if rejects && filter_has_say.is_ok() && request.filter_lacks == Some(true) {
                    self.reject((state, stored), request, call.now, protocol)
                } else if call.stages.cache && request.may_be_replayed {
                    match may_answer {
                        Ok(()) => self.replay((state, stored), request, call.now, protocol),
                        Err(reason) => store_nothing(state, reason),
                    }
                } else {
                    Break(None)
                };
            if let Break(answer) = decision {
                let unsure = filter_has_say.err().filter(|_| rejects && state.filter.is_some());
                return Poll::Ready(
                    unsure.and_then(|reason| request.pass(state, reason)).or(answer),
                );
            }
        }
    }

    /// The filter lacks the key.
    #[inline]
    fn reject<P: Protocol>(
        &mut self,
        (state, stored): (&KeyspaceState, &Stored),
        request: &mut KeyedRequest,
        now: Moment,
        protocol: &mut P,
    ) -> Decision<P::Answer> {
        if self.waits_for_feed(state, stored, now) {
            return Continue(());
        }
        request.looks_missing = true;
        let nth = state.counters.add_many(Counter::Event(Event::Rejectable), 1);
        if state.mode() != Mode::Enforce {
            state.counters.event(Event::Shadowed);
            return Continue(());
        }
        if request.may_be_checked {
            self.check = stored.checks.begin(nth, request.digest, now);
        }
        if self.check.is_some() {
            state.counters.event(Event::Checked);
            return Break(None);
        }
        let (outcome, why) = (Outcome::Rejected, "the filter lacks the key");
        protocol
            .rejection()
            .map_or(Continue(()), |answer| Break(Some(OwnAnswer { answer, outcome, why })))
    }

    /// Replays a stored answer, or gets the right to store one.
    #[inline]
    fn replay<P: Protocol>(
        &mut self,
        (state, stored): (&KeyspaceState, &Stored),
        request: &KeyedRequest,
        now: Moment,
        protocol: &mut P,
    ) -> Decision<P::Answer> {
        let (negative, key) = (&stored.negative, request.digest);
        let Some(variant) = protocol.variant(key) else {
            return store_nothing(state, PassReason::CallerUnknown);
        };
        match negative.find(key, variant, now, |absence, age| protocol.replay(absence, age)) {
            Ok(_) if self.waits_for_feed(state, stored, now) => Continue(()),
            Ok(answer) => {
                self.fill = None;
                let (outcome, why) = if self.has_waited_for_equal {
                    (Outcome::Coalesced, "an equal request has just been answered \"not found\"")
                } else {
                    (Outcome::NegativeHit, "an equal request was answered \"not found\" lately")
                };
                Break(Some(OwnAnswer { answer, outcome, why }))
            }
            Err(_) if self.fill.is_some() => Break(None),
            Err(slot) => match negative.permit(key, slot, now) {
                Some(permit) => self.begin_fill((state, stored), request, permit, now, protocol),
                None => store_nothing(state, PassReason::HeldOff),
            },
        }
    }

    /// Equal requests wait for the first, so that they make one call of the inner service.
    #[inline(never)]
    fn begin_fill<P: Protocol>(
        &mut self,
        (state, Stored { negative, .. }): (&KeyspaceState, &Stored),
        request: &KeyedRequest,
        permit: StorePermit,
        now: Moment,
        protocol: &P,
    ) -> Decision<P::Answer> {
        // A request waits once, and never for a layer further out that is making this very lookup.
        if self.has_waited_for_equal || Scope::outer().read_in_hand == permit.slot.tag() {
            self.fill = Some(Fill::alone(permit, self.has_waited_for_equal));
            return Break(None);
        }
        match Fill::join(negative, permit) {
            Joined::Wait(end) => {
                let awaited = Awaited::EqualRequest(end, LazyTimeout::default());
                self.waiting =
                    Some((awaited, Wait::begin(state, WaitKind::EqualRequest, now)).into());
                Continue(())
            }
            Joined::TableFull(fill) => {
                self.fill = Some(fill);
                store_nothing(state, PassReason::StorageSlow)
            }
            Joined::Fill(fill) => {
                let is_leading = self.fill.insert(fill).is_leading();
                if !negative.was_stored_lately(request.digest) {
                    return Break(None);
                }
                protocol.note_split(request.distinct_hash(), permit.slot);
                // The leader before this one may have stored its answer since this one looked.
                if is_leading { Continue(()) } else { Break(None) }
            }
        }
    }

    /// Begins a wait for the feed, if there is one and this request has not had its read.
    #[inline]
    fn waits_for_feed(&mut self, state: &KeyspaceState, stored: &Stored, now: Moment) -> bool {
        if let (Some(feed), None) = (&stored.feed, self.is_caught_up) {
            let awaited = Awaited::Feed(NextRead::join(feed));
            self.waiting = Some((awaited, Wait::begin(state, WaitKind::Feed, now)).into());
        }
        self.waiting.is_some()
    }

    #[inline(never)]
    fn poll_wait(
        &mut self,
        state: &KeyspaceState,
        stored: &Stored,
        now: &mut Moment,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let Some((awaited, wait)) = self.waiting.as_deref_mut() else { return Poll::Ready(()) };
        match awaited {
            Awaited::Feed(read) => {
                let feed = stored.feed.as_ref().expect("only a keyspace with a feed waits for it");
                self.is_caught_up = Some(ready!(read.poll_may_answer(feed, cx)));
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
        (*now, self.waiting) = (wait.end(state), None);
        Poll::Ready(())
    }

    /// The entry that a "not found" from the inner service would be stored as.
    #[inline]
    pub(super) fn slot(&self) -> Option<Digest> {
        self.fill.as_ref().map(Fill::slot)
    }

    pub(super) fn store<A: Send + Sync + 'static>(
        &mut self,
        (state, stored): (&KeyspaceState, &Stored),
        captured: Result<Captured<A>, NotStored>,
    ) {
        if let Some(fill) = self.fill.take() {
            let result = fill.store(&stored.negative, captured, state.clock.now());
            let counter =
                result.map_or_else(Counter::NotStored, |()| Counter::Event(Event::Stored));
            state.counters.add(counter);
        }
    }

    /// Lets equal requests go on, even if the call's future is kept. `is_answered` is for an answer
    /// that cannot be stored.
    #[inline]
    pub(super) fn end(&mut self, stored: &Stored, is_answered: bool) {
        if let Some(fill) = self.fill.take().filter(|_| is_answered) {
            fill.end_unshared(&stored.negative);
        }
    }

    /// The inner service's answer showed the record.
    #[inline]
    pub(super) fn found(
        &self,
        state: &Arc<KeyspaceState>,
        stored: &Stored,
        request: &KeyedRequest,
    ) {
        if request.looks_missing {
            found_by_check(state, stored, request.key());
        }
    }
}

fn store_nothing<A>(state: &KeyspaceState, reason: PassReason) -> Decision<A> {
    state.counters.add(Counter::CachePassed(reason));
    Break(None)
}
