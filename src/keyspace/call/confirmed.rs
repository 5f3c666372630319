//! A key in a keyspace with a confirm query, for a caller who may be told that it is missing.
//!
//! A key *looks missing* if the filter lacks it, if it was missing lately, or if it may be part of a
//! flood. That only makes it worth asking about. The one way to "not found" is an answer from a trusted
//! query, to a call that began after the request did.

use std::task::{Context, Poll, ready};

use super::ending::Ending;
use super::request::{
    CallContext, Decision, FilterAnswer, KeyedRequest, OwnAnswer, Protocol, Purpose,
};
use super::waits::Wait;
use crate::clock::Moment;
use crate::confirm::breaker::Route;
use crate::confirm::checks::CheckPriority;
use crate::confirm::state::{AskOptions, Asking, ConfirmState, Presence};
use crate::counters::{Counter, Event};
use crate::keyspace::state::KeyspaceState;
use crate::limit::Standing;
use crate::outcome::{Mode, Outcome, PassReason, WaitKind};
use crate::scope::Scope;

pub(super) struct ConfirmedCall {
    pub(super) request: KeyedRequest,
    belief: Belief,
    /// Whether the key was missing when it was last asked for.
    was_missing_lately: bool,
    waiting: Option<Box<(Asking, Wait)>>,
    /// Set if the query must be asked for the key, should the handler find it.
    compare_for: Option<Box<Route>>,
}

/// What this call takes to be true of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Belief {
    /// Nothing speaks for it or against it.
    None,
    /// The filter has it, or the handler found it lately.
    Known,
    LooksMissing,
    /// It looks missing, and another layer decides what to do about that.
    LooksMissingElsewhere,
    /// It looked missing, and the query found it.
    Exists,
    /// It looks missing, and the query has left it out before although the handler found it.
    Disputed,
}

impl ConfirmedCall {
    #[inline]
    pub(super) fn new(request: KeyedRequest) -> Self {
        Self {
            request,
            belief: Belief::None,
            was_missing_lately: false,
            waiting: None,
            compare_for: None,
        }
    }

    #[inline]
    pub(super) fn poll_decide<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &mut CallContext,
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Decision<P::Answer>> {
        if self.waiting.is_none() {
            self.belief = self.screen(state, confirm, context);
        }
        let decision: Decision<P::Answer> = match self.belief {
            Belief::LooksMissing => {
                ready!(self.poll_confirm(state, confirm, context, protocol, cx))
            }
            Belief::Known => Decision::Known,
            Belief::Disputed if !self.was_missing_lately => Decision::Known,
            _ => Decision::Unknown,
        };
        if self.belief == Belief::Disputed
            || context.stages.guards() && confirm.compares_every_find(context.now)
        {
            self.compare_if_found(protocol);
        }
        Poll::Ready(decision)
    }

    /// What can be said of the key without asking the query.
    #[inline]
    fn screen(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &CallContext,
    ) -> Belief {
        let CallContext { stages, now, .. } = *context;
        // A `NegativeCacheLayer` alone must not reject by the filter.
        let uses_filter: bool = stages.filter || !stages.cache;
        let filter_readiness: Result<(), PassReason> =
            if uses_filter { self.request.ask_filter(state, now) } else { Ok(()) };
        self.was_missing_lately = confirm.was_missing_lately(self.request.digest);

        let looks_missing: bool = self.request.filter_answer == FilterAnswer::Lacks
            || self.was_missing_lately
            || stages.filter && self.may_be_part_of_flood(state, confirm, context);
        if looks_missing {
            return self.belief_if_it_looks_missing(confirm, context);
        }
        if stages.filter
            && let Err(reason) = filter_readiness
        {
            state.counters.add(Counter::FilterPassed(reason));
        }
        let is_known: bool =
            self.request.filter_answer == FilterAnswer::Has || self.was_found_lately(state);
        if is_known { Belief::Known } else { Belief::None }
    }

    /// A flood gets past a filter that is not there, or that still has keys which were deleted.
    #[inline]
    fn may_be_part_of_flood(
        &self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &CallContext,
    ) -> bool {
        let is_flood: bool = confirm.missing_share.is_high(context.now);
        let is_doubtful: bool = match self.request.filter_answer {
            FilterAnswer::None => is_flood || !self.request.purpose.sees_answer(),
            _ => is_flood && state.limit.standing(context.arrival(), context.now).is_likely_to_miss,
        };
        is_doubtful && !self.was_found_lately(state)
    }

    #[inline]
    fn was_found_lately(&self, state: &KeyspaceState) -> bool {
        state.found_lately.contains(self.request.digest.low())
    }

    fn belief_if_it_looks_missing(&self, confirm: &ConfirmState, context: &CallContext) -> Belief {
        if confirm.agreement.is_disputed(self.request.digest) {
            return Belief::Disputed;
        }
        if !context.stages.guards() || Scope::outer().decided_read == self.request.digest.tag() {
            return Belief::LooksMissingElsewhere;
        }
        Belief::LooksMissing
    }

    /// The key looks missing. It goes to the handler as a check, or waits for the query.
    #[inline(never)]
    fn poll_confirm<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &mut CallContext,
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Decision<P::Answer>> {
        if self.waiting.is_none()
            && let Err(reason) = self.check_or_ask(state, confirm, context, protocol)
        {
            return Poll::Ready(self.fail_open(state, reason, protocol));
        }
        let Some((asking, wait)) = self.waiting.as_deref_mut() else {
            return Poll::Ready(Decision::Check);
        };
        let presence: Presence = ready!(asking.poll(cx));
        context.now = wait.end(state);
        self.waiting = None;
        Poll::Ready(match presence {
            Presence::Exists => self.pass_existing(state, confirm),
            Presence::Missing => self.reject(state, confirm, context, protocol),
            Presence::Unsure(reason) => self.fail_open(state, reason, protocol),
        })
    }

    fn check_or_ask(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &CallContext,
        protocol: &impl Protocol,
    ) -> Result<(), PassReason> {
        self.request.ensure_short_key()?;
        let purpose: Purpose = self.request.purpose;
        let standing: Standing = state.limit.standing(context.arrival(), context.now);
        if purpose.sees_answer()
            && state.mode() == Mode::Enforce
            && takes_check(state, confirm, standing, context.now)
        {
            state.counters.event(Event::Checked);
            self.compare_if_found(protocol);
            return Ok(());
        }
        if self.is_paused(confirm, protocol, context.now) {
            return Err(PassReason::ConfirmUntrusted);
        }
        // A request may go round a query that is behind only if the miss limit will then see it.
        let reaches_limit: bool = purpose.sees_answer()
            && !purpose.is_one_of_many()
            && state.mounted.limit.has_happened();
        let options: AskOptions = AskOptions {
            is_patient: standing.is_likely_to_miss || !reaches_limit,
            needs_no_proof: !purpose.sees_answer(),
            is_in_list: purpose.is_one_of_many(),
        };
        let asking: Asking = confirm.ask(self.request.key().bytes, options, context.now)?;
        self.waiting = Some(Box::new((asking, Wait::begin(state, WaitKind::Confirm, context.now))));
        Ok(())
    }

    /// A list or a write cannot show that the query is wrong, so it takes the pause of any route.
    fn is_paused(&self, confirm: &ConfirmState, protocol: &impl Protocol, now: Moment) -> bool {
        if self.request.purpose.can_show_fault() {
            confirm.agreement.is_paused(|| protocol.route(), now)
        } else {
            confirm.agreement.is_any_route_paused(now)
        }
    }

    /// The query found the key.
    fn pass_existing<A>(&mut self, state: &KeyspaceState, confirm: &ConfirmState) -> Decision<A> {
        self.belief = Belief::Exists;
        self.learn(state);
        if !self.request.purpose.sees_answer() {
            confirm.note_exists(self.request.digest);
        }
        // A row can be in the table and still be answered "missing", as one that is marked deleted is.
        if self.was_missing_lately { Decision::Unknown } else { Decision::Known }
    }

    /// The query did not find the key.
    fn reject<P: Protocol>(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &CallContext,
        protocol: &mut P,
    ) -> Decision<P::Answer> {
        // Either may have begun while this request waited.
        if self.is_paused(confirm, protocol, context.now)
            || confirm.agreement.is_disputed(self.request.digest)
        {
            return self.fail_open(state, PassReason::ConfirmUntrusted, protocol);
        }
        if state.mode() != Mode::Enforce {
            state.counters.event(Event::Shadowed);
            self.compare_if_found(protocol);
            return Decision::Unknown;
        }
        let Some(answer) = protocol.rejection() else { return Decision::Unknown };
        let is_repeat: bool =
            self.was_missing_lately && self.request.filter_answer != FilterAnswer::Lacks;
        let outcome: Outcome = if is_repeat && context.stages.cache {
            Outcome::NegativeHit
        } else {
            Outcome::Rejected
        };
        // A question or one key of a list stands for no statement of its own, and has no caller.
        if self.request.purpose != Purpose::MayExist && !self.request.purpose.is_one_of_many() {
            state.limit.note_rejection(context.arrival(), context.now);
        }
        Decision::Answer(OwnAnswer {
            answer,
            outcome,
            why: "the confirm query did not find the key",
        })
    }

    /// The guard cannot be sure, so the request goes on as one for an unknown key.
    fn fail_open<A>(
        &mut self,
        state: &KeyspaceState,
        reason: PassReason,
        protocol: &impl Protocol,
    ) -> Decision<A> {
        state.counters.add(Counter::FilterPassed(reason));
        if reason == PassReason::ConfirmUntrusted {
            self.compare_if_found(protocol);
        }
        Decision::Unknown
    }

    /// The route is read now, since the handler takes the request.
    #[cold]
    fn compare_if_found(&mut self, protocol: &impl Protocol) {
        if self.request.purpose.can_show_fault() && self.request.ensure_short_key().is_ok() {
            self.compare_for.get_or_insert_with(|| Box::new(protocol.route()));
        }
    }

    #[inline]
    pub(super) fn looks_missing(&self) -> bool {
        matches!(self.belief, Belief::LooksMissing | Belief::LooksMissingElsewhere)
    }

    pub(super) fn is_confirmed_to_exist(&self) -> bool {
        self.belief == Belief::Exists
    }

    /// Whether a guard beneath would only ask the query about the same key again.
    #[inline]
    pub(super) fn has_decided(&self) -> bool {
        matches!(self.belief, Belief::LooksMissing | Belief::Exists)
    }

    #[inline]
    pub(super) fn end(
        &self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        context: &CallContext,
        ending: Ending,
    ) {
        self.note_in_missing_share(confirm, ending, context.now);
        if ending.is_missing() {
            self.end_missing(confirm, ending);
        } else if ending == Ending::Record {
            self.end_with_record(state, confirm, context.now);
        } else if ending.is_hit() && !self.looks_missing() {
            self.note_found(state, confirm, ending);
        }
    }

    /// Only keys that nothing spoke against say whether a flood is getting through.
    #[inline]
    fn note_in_missing_share(&self, confirm: &ConfirmState, ending: Ending, now: Moment) {
        let is_missing: bool = match (self.request.filter_answer, self.belief) {
            (FilterAnswer::Lacks, _) => return,
            (FilterAnswer::Has, _) if self.was_missing_lately => return,
            (_, Belief::Exists) => false,
            (FilterAnswer::Has, _) => ending.is_missing(),
            (FilterAnswer::None, Belief::Known) => return,
            (FilterAnswer::None, Belief::None) if ending == Ending::Failed => return,
            (FilterAnswer::None, _) => !ending.is_hit(),
        };
        confirm.missing_share.note(is_missing, now);
    }

    fn end_missing(&self, confirm: &ConfirmState, ending: Ending) {
        if ending == Ending::Missing
            && let Some(route) = &self.compare_for
        {
            confirm.agreement.note_missed_by_handler(self.request.digest, **route);
        }
        // A key that the filter lacks needs no mark, and a flood of them would push out the others.
        if self.request.filter_answer != FilterAnswer::Lacks || self.belief == Belief::Exists {
            confirm.note_missing(self.request.digest);
        }
    }

    #[inline]
    fn end_with_record(&self, state: &KeyspaceState, confirm: &ConfirmState, now: Moment) {
        if let Some(route) = &self.compare_for {
            confirm.agreement.compare(self.request.key(), **route, self.looks_missing());
        } else if self.request.ensure_short_key().is_ok() {
            confirm.note_found_by_handler(self.request.key().bytes);
        }
        // A route that answers 2xx for any key would otherwise fill the filter with a flood's.
        if self.belief == Belief::LooksMissing && !confirm.agreement.is_any_route_paused(now) {
            self.learn(state);
        }
        self.note_found(state, confirm, Ending::Record);
    }

    #[inline]
    fn note_found(&self, state: &KeyspaceState, confirm: &ConfirmState, ending: Ending) {
        if self.was_missing_lately {
            confirm.note_exists(self.request.digest);
        }
        let needs_mark: bool = match self.belief {
            Belief::Exists => true,
            // An empty list must not make its key known.
            _ => self.request.filter_answer == FilterAnswer::None && ending != Ending::Success,
        };
        if needs_mark {
            state.found_lately.note_found(self.request.digest.low(), || true);
        }
    }

    /// The key looked missing, and exists.
    fn learn(&self, state: &KeyspaceState) {
        if self.request.filter_answer == FilterAnswer::Lacks || self.was_missing_lately {
            state.add_to_filter(self.request.digest);
            state.counters.event(Event::Learned);
        }
    }
}

fn takes_check(
    state: &KeyspaceState,
    confirm: &ConfirmState,
    standing: Standing,
    now: Moment,
) -> bool {
    if confirm.calm.holds() || standing.is_regular {
        return confirm.take_check(CheckPriority::High, now);
    }
    if !standing.is_likely_to_miss {
        return confirm.take_check(CheckPriority::Normal, now);
    }
    // A flood's own checks seldom show anything, so they are left out if storage has no room.
    confirm.take_check(CheckPriority::Low, now) && state.limit.has_room_for_check()
}
