//! What a layer does with one request before the inner service sees it, and with the answer after.

use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tower_service::Service;

use super::config::Config;
use super::protocol::{LookupProtocol, sender};
use super::write::{Reach, Write};
use crate::clock::LazyTimeout;
use crate::counters::Counter;
use crate::key::EncodedKey;
use crate::keyspace::announce::Announcement;
use crate::keyspace::call::Call;
use crate::keyspace::request::{KeyedRequest, OwnAnswer};
use crate::lookup::{Intent, Lookup, Replays, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{NotStored, Outcome, PassReason};
use crate::scope::Scope;

/// How long an absent answer is held back for the rest of its body.
const CAPTURE_TIME: Duration = Duration::from_secs(1);

pub(super) type Answer<S, L, Req> = Result<
    <L as Lookup<Req, <S as Service<Req>>::Response, <S as Service<Req>>::Error>>::Response,
    <S as Service<Req>>::Error,
>;

/// What a request does next. It takes these in order, and skips those that it does not need.
enum Step {
    ReadIntent {
        has_waited: bool,
    },
    PassGuards,
    PassLimit,
    /// The inner service has the request, or is about to.
    AwaitVerdict,
    StoreAnswer(LazyTimeout),
    /// The answer is held back until the other instances can know of the write.
    Announce(Announcement, Verdict),
    /// With no outcome, the request was for another route.
    Done(Option<Outcome>),
}

/// Ends its call exactly once, even if it is dropped.
pub(super) struct Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    pub(super) config: Arc<Config<L>>,
    scratch: L::State,
    step: Step,
    call: Call,
    scope: Scope,
    write: Option<Box<Write>>,
    /// Kept for the report, if the request is likely to miss.
    sender: Option<Box<Sender>>,
}

impl<S, L, Req> Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    pub(super) fn new(config: Arc<Config<L>>, request: &Req) -> Self {
        let Config { state, lookup, stages, .. } = &*config;
        let refusals = lookup.refusals().filter(|_| stages.protects());
        let mut call = Call::new(state, *stages, refusals.and_then(|of| of.caller(request)));
        let url = lookup.url(request).filter(|_| stages.protects());
        let is_known =
            url.is_some_and(|url| call.was_found_lately(state, config.url_hasher.hash_one(url)));
        Self {
            step: if is_known { Step::PassLimit } else { Step::ReadIntent { has_waited: false } },
            scratch: L::State::default(),
            scope: Scope::NONE,
            write: None,
            sender: None,
            call,
            config,
        }
    }

    /// Gives the layer's own answer, or `None` when the inner service must be called.
    #[inline]
    pub(super) fn poll_request(
        &mut self,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Answer<S, L, Req>>> {
        if let Step::ReadIntent { has_waited } = &mut self.step {
            let Poll::Ready(intent) =
                self.config.lookup.poll_intent(&mut self.scratch, request, cx)
            else {
                *has_waited = true;
                return Poll::Pending;
            };
            if *has_waited {
                // Or a client could use up its wait for the miss limit by sending its body slowly.
                self.call.circumstances.now = self.config.state.clock.now();
            }
            self.step = self.begin(intent, request);
        }
        let config = &*self.config;
        if let Step::PassGuards = self.step {
            let (scratch, answer) = (&mut self.scratch, PhantomData);
            let protocol = &mut LookupProtocol { config, scratch, request, answer };
            match ready!(self.call.poll_guards(&config.state, protocol, cx)) {
                Some(OwnAnswer { answer, outcome, .. }) => {
                    return Poll::Ready(Some(self.end_with_own(answer, outcome, request)));
                }
                None => self.step = Step::PassLimit,
            }
        }
        if let Step::PassLimit = self.step {
            let refusals = config.lookup.refusals();
            let is_admitted = ready!(self.call.poll_limit(&config.state, refusals.is_some(), cx));
            if let Some(refusal) =
                refusals.filter(|_| !is_admitted).map(|of| of.refusal_for(request))
            {
                return Poll::Ready(Some(self.end_with_own(refusal, Outcome::Refused, request)));
            }
            self.hand_on(request);
        }
        Poll::Ready(None)
    }

    #[inline]
    fn begin(&mut self, intent: Intent<L::Key>, request: &Req) -> Step {
        let Config { state, lookup, stages, .. } = &*self.config;
        let may_be_told = matches!(intent, Intent::Read(_));
        match intent {
            Intent::Read(key) | Intent::UndisclosedRead(key) => {
                let mut read = KeyedRequest::new(state, key);
                (read.may_be_told, read.may_be_replayed) =
                    (may_be_told, lookup.replays().is_some());
                self.call.read(state, read, lookup.credentials(&self.scratch, request));
                Step::PassGuards
            }
            Intent::Write(key) => self.begin_write(key, Reach::Creates, false),
            Intent::WriteAnywhere(key) => self.begin_write(key, Reach::CreatesAnything, false),
            Intent::Delete(key) => self.begin_write(key, Reach::Changes, false),
            // It may name a new record in its answer, or show as a check that its own is unannounced.
            Intent::WriteToExisting(key) => self.begin_write(key, Reach::Creates, true),
            Intent::Unreadable => {
                let reason = PassReason::KeyUnreadable;
                state.counters.add_many(Counter::FilterPassed(reason), stages.filter.into());
                state.counters.add_many(Counter::CachePassed(reason), stages.cache.into());
                Step::PassLimit
            }
            Intent::Other => {
                self.call.write(None);
                Step::PassLimit
            }
            Intent::Foreign => Step::Done(None),
        }
    }

    fn begin_write(&mut self, key: EncodedKey<L::Key>, reach: Reach, must_exist: bool) -> Step {
        let Config { state, stages, .. } = &*self.config;
        let mut request = KeyedRequest::new(state, key);
        (request.may_be_told, request.may_be_replayed) = (must_exist, false);
        if stages.guards() {
            self.write = Write::new(state, reach, request.key()).map(Box::new);
        }
        self.call.write(Some(request));
        if must_exist { Step::PassGuards } else { Step::PassLimit }
    }

    #[inline]
    fn hand_on(&mut self, request: &Req) {
        let Config { state, lookup, stages, .. } = &*self.config;
        if let Some(replays) = lookup.replays().filter(|_| self.call.would_store()) {
            replays.keep(&mut self.scratch, request);
        }
        if stages.count && self.call.may_miss() && lookup.refusals().is_some() {
            self.sender = Some(Box::new(sender(&**lookup, request)));
        }
        (self.scope, self.step) = (self.call.scope(state), Step::AwaitVerdict);
    }

    #[inline]
    pub(super) fn call(&mut self, inner: &mut S, request: Req) -> S::Future {
        // For `call` alone: a handler that writes the key through a guard of its own may read it
        // back before this write ends.
        self.scope.write_in_hand = self.write.as_mut().and_then(|write| write.begin());
        let future = self.in_scope(|| inner.call(request));
        self.scope.write_in_hand = None;
        future
    }

    /// Runs the inner service where it and the layers beneath can say how the call ended.
    #[inline]
    pub(super) fn in_scope<R>(&mut self, work: impl FnOnce() -> R) -> R {
        // What the handler notes on another route is for that route's layer.
        if let Step::Done(_) = self.step { work() } else { self.scope.enter(work) }
    }

    #[inline]
    pub(super) fn poll_answer(
        &mut self,
        answer: &mut Answer<S, L, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if let Step::AwaitVerdict = self.step {
            let verdict = ready!(self.config.lookup.poll_verdict(&self.scratch, answer, cx));
            let writes = self.config.lookup.writes();
            match self.write.as_mut().and_then(|w| w.end(writes, &self.scratch, answer, verdict)) {
                Some(announcement) => self.step = Step::Announce(announcement, verdict),
                None if verdict == Verdict::Absent && self.call.would_store() => {
                    self.step = Step::StoreAnswer(LazyTimeout::default());
                }
                None => self.end(answer, verdict),
            }
        }
        if let Step::StoreAnswer(_) = self.step {
            ready!(self.poll_store(answer, cx));
            self.end(answer, Verdict::Absent);
        }
        if let Step::Announce(announcement, verdict) = &mut self.step {
            // A failure is logged and counted, and the write stands.
            let (_, verdict) = (ready!(announcement.poll_unpin(cx)), *verdict);
            self.end(answer, verdict);
        }
        if let Step::Done(Some(outcome)) = self.step {
            self.tell_outer_layer(outcome);
        }
        Poll::Ready(())
    }

    fn poll_store(&mut self, answer: &mut Answer<S, L, Req>, cx: &mut Context<'_>) -> Poll<()> {
        let heard = self.hear(answer);
        let Config { state, lookup, .. } = &*self.config;
        let (Step::StoreAnswer(timeout), Some(replays)) = (&mut self.step, lookup.replays()) else {
            return Poll::Ready(());
        };
        let is_absorbed_beneath = heard.is_some_and(Outcome::is_absorbed);
        let captured = if is_absorbed_beneath || self.call.is_second_hand(&self.scope) {
            Err(NotStored::SecondHand)
        } else if let Poll::Ready(captured) = replays.poll_capture(&self.scratch, answer, cx) {
            captured
        } else {
            ready!(timeout.poll_elapsed(CAPTURE_TIME, cx));
            Err(NotStored::Incomplete)
        };
        self.call.store(state, captured);
        Poll::Ready(())
    }

    /// What the handler or the layers beneath said of how the call ended.
    #[inline]
    fn hear(&mut self, answer: &Answer<S, L, Req>) -> Option<Outcome> {
        let (noted, carried) = (self.scope.outcome, answer.as_ref().ok().and_then(L::outcome));
        // A layer that left no note ran on another task, and may be another keyspace's guard.
        self.scope.is_second_hand |= noted.is_none() && carried.is_some_and(Outcome::is_missing);
        noted.filter(|&noted| noted != Outcome::EmptyHit).or(carried)
    }

    /// Ends a call that the inner service has answered.
    #[inline]
    fn end(&mut self, answer: &mut Answer<S, L, Req>, verdict: Verdict) {
        let heard = self.hear(answer);
        let outcome = match (self.call.outcome_of(verdict), heard) {
            (Outcome::StorageHit, Some(Outcome::CacheHit)) => Outcome::CacheHit,
            // The application's own negative entry must not inflate its hit rate.
            (Outcome::EmptyHit, Some(Outcome::CacheHit)) => Outcome::NegativeHit,
            (Outcome::EmptyHit, Some(heard)) if heard.is_absorbed() => heard,
            (Outcome::Error, Some(Outcome::Refused)) => Outcome::Refused,
            (outcome, _) => outcome,
        };
        answer.iter_mut().for_each(|response| self.config.lookup.set_outcome(response, outcome));
        self.call.disown_miss_of_other_key(&self.config.state, &self.scope);
        let sender = || self.sender.as_deref().copied().unwrap_or_default();
        self.call.end(&self.config.state, outcome, Some(verdict), sender);
        self.step = Step::Done(Some(outcome));
    }

    #[inline]
    fn end_with_own(
        &mut self,
        mut answer: Answer<S, L, Req>,
        outcome: Outcome,
        request: &Req,
    ) -> Answer<S, L, Req> {
        let Config { state, lookup, .. } = &*self.config;
        answer.iter_mut().for_each(|response| lookup.set_outcome(response, outcome));
        self.call.end(state, outcome, None, || sender(&**lookup, request));
        self.step = Step::Done(Some(outcome));
        answer
    }

    #[inline]
    fn tell_outer_layer(&self, outcome: Outcome) {
        let Config { state, stages, .. } = &*self.config;
        if Scope::outer().keyspace.is_none() && !outcome.is_absorbed() {
            return;
        }
        Scope::tell_outer(|outer| {
            let is_same_keyspace = outer.keyspace == state.tag();
            let guards_other =
                stages.guards() && (!is_same_keyspace || outer.key != self.call.key_tag());
            outer.is_second_hand |=
                self.scope.is_second_hand || guards_other && outcome.is_missing();
            outer.has_looked_up_other |= self.scope.has_looked_up_other || guards_other;
            if matches!(outcome, Outcome::StorageHit | Outcome::EmptyHit) {
                outer.outcome = outer.outcome.or(Some(outcome).filter(|ended| ended.is_missing()));
            } else if is_same_keyspace || outcome == Outcome::CacheHit && !stages.count {
                outer.outcome = Some(outcome);
            } else if outcome.is_absorbed() && !stages.count {
                self.config.warn_of_order();
            }
        });
    }
}

impl<S, L, Req> Drop for Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.step, Step::Done(_)) {
            self.call.end(&self.config.state, Outcome::of_dropped_call(), None, Sender::default);
        }
    }
}
