//! A call's way through the miss limit.

use std::task::{Context, Poll, ready};

use super::request::CallContext;
use super::waits::Wait;
use crate::keyspace::state::KeyspaceState;
use crate::limit::{Ending, Holding, Ticket};
use crate::outcome::{Mode, WaitKind};
use crate::scope::Scope;

pub(super) enum Admission {
    /// The key is unknown, and the limit has not been asked.
    NotAsked,
    /// The key is known, so the limit is never asked.
    KnownKey,
    Waiting(Ticket, Box<Wait>),
    /// The request was let in or refused. If `is_final`, no layer beneath asks this limit again.
    Decided {
        ticket: Ticket,
        is_final: bool,
    },
}

impl Admission {
    pub(super) fn of_check(state: &KeyspaceState, context: &CallContext) -> Self {
        let ticket: Ticket = state.limit.enter(context.arrival(), Holding::Never, context.now);
        Self::Decided { ticket, is_final: true }
    }

    /// Gives false if the call is refused, which only one that `can_refuse` is.
    #[inline]
    pub(super) fn poll(
        &mut self,
        state: &KeyspaceState,
        context: &mut CallContext,
        can_refuse: bool,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        // Waiting for a second place beneath a layer that holds one could be waiting for itself.
        if matches!(self, Self::NotAsked)
            && context.stages.limit
            && Scope::outer().admitted_by != state.tag()
        {
            *self = Self::enter(state, context, can_refuse);
        }
        let Self::Waiting(ticket, wait) = self else { return Poll::Ready(true) };
        let is_admitted: bool = ready!(ticket.poll_admitted(cx));
        context.now = wait.end(state);
        if let Self::Waiting(ticket, _) = std::mem::replace(self, Self::NotAsked) {
            *self = Self::Decided { ticket, is_final: true };
        }
        Poll::Ready(is_admitted)
    }

    #[inline]
    fn enter(state: &KeyspaceState, context: &CallContext, can_refuse: bool) -> Self {
        let holding: Holding = match state.mode() {
            _ if !can_refuse => Holding::Never,
            Mode::Enforce => Holding::Hold,
            Mode::Shadow | Mode::Off => Holding::Shadow,
        };
        let ticket: Ticket = state.limit.enter(context.arrival(), holding, context.now);
        if ticket.is_waiting() {
            return Self::Waiting(
                ticket,
                Box::new(Wait::begin(state, WaitKind::Limit, context.now)),
            );
        }
        Self::Decided { ticket, is_final: can_refuse }
    }

    #[inline]
    pub(super) fn is_key_known(&self) -> bool {
        matches!(self, Self::KnownKey)
    }

    #[inline]
    pub(super) fn covers_layers_beneath(&self) -> bool {
        matches!(self, Self::Decided { is_final: true, .. })
    }

    /// A known key that was declined is no miss, so `is_missing` is only for "not found".
    #[inline]
    pub(super) fn end(
        &mut self,
        state: &KeyspaceState,
        context: &CallContext,
        ending: Ending,
        is_missing: bool,
    ) {
        match std::mem::replace(self, Self::NotAsked) {
            Self::Waiting(ticket, _) | Self::Decided { ticket, .. } => {
                state.limit.leave(ticket, ending)
            }
            Self::KnownKey if ending == Ending::Found && context.stages.protects() => {
                state.limit.note_known_key_found(context.caller, context.now);
            }
            Self::KnownKey if is_missing && context.stages.limit => {
                state.limit.note_known_key_missed(context.arrival(), context.now);
            }
            Self::KnownKey | Self::NotAsked => {}
        }
    }
}
