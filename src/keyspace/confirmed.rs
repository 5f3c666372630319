//! A read in a keyspace with a confirm query, from top to bottom.
//!
//! The filter and the marks only say which keys are worth asking about. The one way to "not found"
//! is an answer from a trusted query, to a call that began after the request did.

use std::task::{Context, Poll, ready};

use super::request::{Circumstances, KeyedRequest, OwnAnswer, Protocol};
use super::state::KeyspaceState;
use super::waits::Wait;
use crate::confirm::state::{Asking, ConfirmState, Manner, Presence};
use crate::counters::Event;
use crate::outcome::{Mode, Outcome, PassReason, WaitKind};
use crate::scope::Scope;

#[derive(Default)]
pub(super) struct ConfirmedRead {
    /// With the outcome that the request has if its key is missing.
    asking: Option<Box<(Asking, Outcome, Wait)>>,
    /// The query found the key.
    pub(super) exists: bool,
    /// If the handler finds the key, the query must be asked whether it does too.
    tests_query: bool,
}

impl ConfirmedRead {
    /// Gives the crate's own "not found", or `None` when the request goes on.
    #[inline]
    pub(super) fn poll_answer<P: Protocol>(
        &mut self,
        (state, confirm): (&KeyspaceState, &ConfirmState),
        (request, call): (&mut KeyedRequest, &mut Circumstances),
        protocol: &mut P,
        cx: &mut Context<'_>,
    ) -> Poll<Option<OwnAnswer<P::Answer>>> {
        if self.asking.is_none()
            && let Some(outcome) = screen(state, confirm, request, call)
        {
            request.looks_missing = true;
            if let Err(reason) = self.check_or_ask(state, confirm, request, call, outcome) {
                return Poll::Ready(self.unsure(state, request, call, reason));
            }
        }
        let Some((asking, outcome, wait)) = self.asking.as_deref_mut() else {
            return Poll::Ready(None);
        };
        let (presence, outcome) = (ready!(asking.poll(cx)), *outcome);
        (call.now, self.asking) = (wait.end(state), None);

        Poll::Ready(match presence {
            Presence::Unsure(reason) => self.unsure(state, request, call, reason),
            Presence::Exists => {
                // It goes on as a known key, so the limit would hear only of those that are missing.
                if request.filter_lacks != Some(false) {
                    state.limit.note_unknown_key(false, call.now);
                }
                (self.exists, request.looks_missing) = (true, false);
                learn(state, confirm, request);
                None
            }
            Presence::Missing if state.mode() != Mode::Enforce => {
                state.counters.event(Event::Shadowed);
                self.tests_query = true;
                None
            }
            Presence::Missing => protocol.rejection().map(|answer| OwnAnswer {
                answer,
                outcome,
                why: "the confirm query did not find the key",
            }),
        })
    }

    /// A lone miss costs storage one statement either way. So while misses are rare the handler
    /// answers them all, as checks, and a wrong query hides nothing.
    fn check_or_ask(
        &mut self,
        state: &KeyspaceState,
        confirm: &ConfirmState,
        request: &KeyedRequest,
        &Circumstances { caller, now, .. }: &Circumstances,
        outcome: Outcome,
    ) -> Result<(), PassReason> {
        request.fits()?;
        let is_debtor = state.limit.is_in_debt(caller, now);
        let may_be_checked = request.may_be_checked && request.is_answer_seen;
        if may_be_checked && state.mode() == Mode::Enforce && confirm.take_check(is_debtor, now) {
            state.counters.event(Event::Checked);
            self.tests_query = true;
            return Ok(());
        }
        // Only a caller who is being scored can be trusted to go round a query that is behind. The
        // keys of a list never reach the limit.
        let is_scored =
            request.is_answer_seen && request.is_alone && state.mounted.limit.has_happened();
        let manner = Manner {
            is_patient: is_debtor || !is_scored,
            insists: !request.is_answer_seen,
            is_alone: request.is_alone,
        };
        let asking = confirm.ask(request.key().bytes, manner, now)?;
        self.asking = Some(Box::new((asking, outcome, Wait::begin(state, WaitKind::Confirm, now))));
        Ok(())
    }

    fn unsure<A>(
        &mut self,
        state: &KeyspaceState,
        request: &KeyedRequest,
        call: &Circumstances,
        reason: PassReason,
    ) -> Option<A> {
        // Now, since the handler may answer it late, or with an error, which does not arm the limit.
        state.limit.note_unknown_key(true, call.now);
        self.tests_query = reason == PassReason::ConfirmUntrusted;
        request.pass(state, reason)
    }

    /// The handler's answer showed the record, fresh from storage.
    #[inline]
    pub(super) fn found(
        &self,
        (state, confirm): (&KeyspaceState, &ConfirmState),
        request: &KeyedRequest,
        call: &Circumstances,
    ) {
        if request.looks_missing {
            learn(state, confirm, request);
        }
        if request.fits().is_ok() {
            confirm.note_found_by_handler(request.key().bytes, self.tests_query, call.now);
        }
    }

    /// Somebody was told that the key is missing.
    #[inline]
    pub(super) fn missing(&self, confirm: &ConfirmState, request: &KeyedRequest) {
        if request.may_be_told && request.filter_lacks != Some(true) {
            confirm.note_missing(request.digest);
        }
    }
}

/// If the key is worth asking about: the request's outcome, should the key turn out to be missing.
#[inline]
fn screen(
    state: &KeyspaceState,
    confirm: &ConfirmState,
    request: &mut KeyedRequest,
    &Circumstances { stages, caller, now }: &Circumstances,
) -> Option<Outcome> {
    // For a caller who may not be told, the filter and the query must change nothing at all.
    if !request.may_be_told || Scope::outer().read_in_hand == request.digest.tag() {
        return None;
    }
    let filter_is_ready = if stages.filter { request.ask_filter(state, now) } else { Ok(()) };
    if request.filter_lacks == Some(true) {
        return Some(Outcome::Rejected);
    }
    if confirm.was_missing_lately(request.digest) {
        return Some(if stages.cache { Outcome::NegativeHit } else { Outcome::Rejected });
    }
    if !stages.filter {
        return None;
    }
    let is_in_flood = match request.filter_lacks {
        // A flood of keys that were deleted since the scan gets through the filter.
        Some(_) => state.limit.is_armed(now) && state.limit.is_in_debt(caller, now),
        None => state.limit.is_armed(now) || !request.is_answer_seen,
    };
    if is_in_flood && !state.found_lately.contains(request.digest.low()) {
        Some(Outcome::Rejected)
    } else {
        filter_is_ready.err().and_then(|reason| request.pass(state, reason))
    }
}

fn learn(state: &KeyspaceState, confirm: &ConfirmState, request: &KeyedRequest) {
    if request.filter_lacks == Some(true) || confirm.was_missing_lately(request.digest) {
        state.learn(request.digest);
        state.counters.event(Event::Learned);
    }
}
