//! Single-flight: concurrent requests for one missing key make one call of the inner service.
//!
//! The first request is the *leader*. The others wait for it to end, and then read the cache again.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Mutex;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use quick_cache::DefaultHashBuilder;

use crate::key::Digest;
use crate::marks::Marks;
use crate::sync::{Padded, lock};

const SHARDS: usize = 64;
const MAX_PER_SHARD: usize = 1024;

/// Resolves for all waiters at once, when the leader is gone.
pub(crate) type LookupEnd = Shared<oneshot::Receiver<()>>;

/// Made by the first waiter: most fills have none.
type Waiters = Option<(oneshot::Sender<()>, LookupEnd)>;
type Shard = Mutex<HashMap<Digest, Waiters, DefaultHashBuilder>>;

pub(crate) enum Role {
    /// The caller must call [`InFlight::leave`], however its fill ends.
    Leader,
    Waiter(LookupEnd),
    /// The last answer could not be shared, so waiting would only add delay.
    Alone,
    TableFull,
}

pub(crate) struct InFlight {
    shards: Box<[Padded<Shard>]>,
    /// Entries whose last answer could not be stored.
    unshared: Marks,
    /// Those of them that made others wait, kept apart so that one-off keys cannot push them out.
    contended: Marks,
}

impl InFlight {
    pub(super) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Padded::default()).collect(),
            unshared: Marks::new(1 << 14),
            contended: Marks::new(1 << 12),
        }
    }

    fn shard(&self, slot: Digest) -> &Shard {
        &self.shards[slot.low() as usize % SHARDS].0
    }

    pub(crate) fn join(&self, slot: Digest) -> Role {
        if self.unshared.contains(slot.high()) || self.contended.contains(slot.high()) {
            return Role::Alone;
        }
        let mut fills = lock(self.shard(slot));
        let is_full: bool = fills.len() >= MAX_PER_SHARD;
        match fills.entry(slot) {
            Entry::Occupied(fill) => {
                let (_, end) = fill.into_mut().get_or_insert_with(|| {
                    let (leader, end) = oneshot::channel();
                    (leader, end.shared())
                });
                Role::Waiter(end.clone())
            }
            Entry::Vacant(_) if is_full => Role::TableFull,
            Entry::Vacant(fill) => {
                fill.insert(None);
                Role::Leader
            }
        }
    }

    pub(crate) fn leave(&self, slot: Digest) {
        let waiters = lock(self.shard(slot)).remove(&slot);
        // Wakes them, outside the lock.
        drop(waiters);
    }

    pub(crate) fn note_unshared(&self, slot: Digest, waited: bool) {
        let marks = if waited { &self.contended } else { &self.unshared };
        marks.insert(slot.high());
    }

    pub(super) fn note_shared(&self, slot: Digest) {
        self.unshared.remove(slot.high());
        self.contended.remove(slot.high());
    }
}
