//! A cache fill: a call of the inner service whose "not found" may be stored. Other requests for the
//! same entry may wait for it.

use std::sync::Arc;

use super::in_flight::{LookupEnd, Role};
use super::store::{NegativeStore, StorePermit};
use crate::clock::Moment;
use crate::key::Digest;
use crate::lookup::Captured;
use crate::outcome::NotStored;

/// Dropping it wakes whoever waits for it.
pub(crate) struct Fill {
    permit: StorePermit,
    /// Set if others can wait for this fill.
    leading: Option<Arc<NegativeStore>>,
    /// The request has already waited for another's fill, in vain.
    has_waited: bool,
}

pub(crate) enum Joined {
    Fill(Fill),
    /// Another request is filling the same entry.
    Wait(LookupEnd),
    /// Too many fills are in flight to keep track of, so nobody can wait for this one.
    TableFull(Fill),
}

impl Fill {
    pub(crate) fn alone(permit: StorePermit, has_waited: bool) -> Self {
        Self { permit, leading: None, has_waited }
    }

    pub(crate) fn join(store: &Arc<NegativeStore>, permit: StorePermit) -> Joined {
        match store.in_flight.join(permit.slot) {
            Role::Leader => {
                Joined::Fill(Self { permit, leading: Some(store.clone()), has_waited: false })
            }
            Role::Waiter(end) => Joined::Wait(end),
            Role::Alone => Joined::Fill(Self::alone(permit, false)),
            Role::TableFull => Joined::TableFull(Self::alone(permit, false)),
        }
    }

    pub(crate) fn slot(&self) -> Digest {
        self.permit.slot
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.leading.is_some()
    }

    /// Ends with an answer that cannot be shared, which the next fill is likely to get too.
    pub(crate) fn end_unshared(self, store: &NegativeStore) {
        store.in_flight.note_unshared(self.permit.slot, self.has_waited);
    }

    pub(crate) fn store<A: Send + Sync + 'static>(
        self,
        store: &NegativeStore,
        captured: Result<Captured<A>, NotStored>,
        now: Moment,
    ) -> Result<(), NotStored> {
        let stored: Result<(), NotStored> =
            captured.and_then(|captured| store.store(self.permit, captured, now));
        if stored.is_err_and(|reason| reason != NotStored::Invalidated) {
            self.end_unshared(store);
        }
        stored
    }
}

impl Drop for Fill {
    #[inline]
    fn drop(&mut self) {
        if let Some(store) = &self.leading {
            store.in_flight.leave(self.permit.slot);
        }
    }
}
