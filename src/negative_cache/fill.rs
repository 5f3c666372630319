//! A request's dealings with the stored absences, before and after the inner call.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::absences::Ticket;
use crate::guard::mount::Mount;
use crate::guard::scope::{self, Filling};
use crate::key::Digest;
use crate::keyspace::core::{Core, Subject};
use crate::lookup::{Captured, Verdict};
use crate::outcome::{NotStored, PassReason};
use crate::stats::{Counter, Event};

pub(super) enum Plan<T> {
    Hit(T),
    /// Call the inner service and store nothing.
    Pass(PassReason),
    Fill(Ticket),
}

#[inline]
pub(super) fn plan<A: 'static, T>(
    core: &Core,
    subject: Subject<'_>,
    variant: Digest,
    replay: impl FnMut(&A, Duration) -> Option<T>,
) -> Plan<T> {
    let Subject { key, digest, now } = subject;
    if let Err(reason) = core.may_answer(subject) {
        return Plan::Pass(reason);
    }
    if core.filter.as_ref().is_some_and(|filter| filter.may_appear(key, now)) {
        return Plan::Pass(PassReason::NewIdRange);
    }
    match core.absences.find(digest, variant, now, replay) {
        Ok(answer) => Plan::Hit(answer),
        Err(slot) => core
            .absences
            .ticket(digest, slot, now)
            .map_or(Plan::Pass(PassReason::HeldOff), Plan::Fill),
    }
}

/// An inner call whose answer may be stored. Dropping it wakes whoever waits for it.
pub(crate) struct Fill<L> {
    pub(super) mount: Arc<Mount<L>>,
    ticket: Option<Ticket>,
    leading: bool,
    waited: bool,
}

impl<L> Fill<L> {
    pub(super) fn leading(mount: Arc<Mount<L>>, ticket: Ticket) -> Self {
        Self { mount, ticket: Some(ticket), leading: true, waited: false }
    }

    pub(super) fn alone(mount: Arc<Mount<L>>, ticket: Option<Ticket>) -> Self {
        Self { mount, ticket, leading: false, waited: false }
    }

    pub(super) fn after_waiting(mount: Arc<Mount<L>>, ticket: Option<Ticket>) -> Self {
        Self { mount, ticket, leading: false, waited: true }
    }

    #[inline]
    pub(super) fn scope(&self) -> Filling {
        Filling::new(scope::identity(&self.mount.core), self.ticket.map(|ticket| ticket.slot))
    }

    /// Ends with an answer other than "not found".
    #[inline]
    pub(super) fn end_with(&mut self, verdict: Verdict) {
        self.end(verdict != Verdict::Error);
    }

    pub(super) fn store<A: Send + Sync + 'static>(
        &mut self,
        captured: Result<Captured<A>, NotStored>,
    ) {
        let Some(ticket) = self.ticket else { return };
        let core = &self.mount.core;
        let stored =
            captured.and_then(|captured| core.absences.store(ticket, captured, core.clock.now()));
        core.stats.add(stored.map_or_else(Counter::NotStored, |()| Counter::Event(Event::Stored)));
        self.end(stored.is_err_and(|reason| reason != NotStored::Invalidated));
    }

    /// `unshareable` is for an answer that the next lookup is likely to get too.
    #[inline]
    fn end(&mut self, unshareable: bool) {
        let (Some(ticket), flights) = (self.ticket.take(), &self.mount.core.absences.flights)
        else {
            return;
        };
        if unshareable {
            flights.note_unshared(ticket.slot, self.waited);
        }
        if mem::take(&mut self.leading) {
            flights.land(ticket.slot);
        }
    }
}

impl<L> Drop for Fill<L> {
    #[inline]
    fn drop(&mut self) {
        self.end(false);
    }
}
