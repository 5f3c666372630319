//! Whether the query agrees with the handler. It can be wrong with no error, so the two are compared.
//!
//! When the handler finds a key that looked missing, the query is asked for that key. If it leaves the
//! key out, the two *disagree*, and the [`Breaker`] pauses rejections.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;

use super::breaker::{Breaker, Route, Trip};
use super::query::KeyText;
use crate::clock::Moment;
use crate::key::{Digest, HashedKey};
use crate::marks::Marks;
use crate::sync::lock;

const MAX_PENDING: usize = 64;

/// The flag of a key that has disagreed.
const HANDLER_FINDS_IT: bool = true;

/// A key that the handler found, and that the query has yet to be asked for.
pub(super) struct Find {
    pub(super) key: KeyText,
    digest: Digest,
    pub(super) route: Route,
}

pub(crate) struct Agreement {
    pending: Mutex<Vec<Find>>,
    pub(super) has_pending: Notify,
    disagreed: Marks,
    breaker: Mutex<Breaker>,
    /// Copies of the breaker's, so that no request takes its lock while nothing is paused.
    paused_until: AtomicU64,
    keyspace_paused_until: AtomicU64,
}

impl Agreement {
    pub(super) fn new() -> Self {
        Self {
            pending: Mutex::default(),
            has_pending: Notify::new(),
            disagreed: Marks::new(1 << 13),
            breaker: Mutex::default(),
            paused_until: AtomicU64::new(0),
            keyspace_paused_until: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn is_any_route_paused(&self, now: Moment) -> bool {
        now.0 < self.paused_until.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_keyspace_paused(&self, now: Moment) -> bool {
        now.0 < self.keyspace_paused_until.load(Relaxed)
    }

    pub(crate) fn is_paused(&self, route: impl FnOnce() -> Route, now: Moment) -> bool {
        if !self.is_any_route_paused(now) {
            return false;
        }
        let route: Route = route();
        lock(&self.breaker).is_paused(route, now)
    }

    pub(super) fn last_route(&self) -> Route {
        lock(&self.breaker).last_route()
    }

    /// Such a key is not rejected again while the handler finds it.
    pub(crate) fn is_disputed(&self, key: Digest) -> bool {
        self.disagreed.flag(key.low()) == Some(HANDLER_FINDS_IT)
    }

    /// Only the route that found the key can say that it is gone. Another may be for a part of the
    /// record that is missing, such as a user's picture.
    pub(crate) fn note_missed_by_handler(&self, key: Digest, route: Route) {
        if self.is_disputed(key) && self.disagreed.contains(key_on_route(key, route)) {
            self.disagreed.set(key.low(), !HANDLER_FINDS_IT);
        }
    }

    /// Keys that looked missing are the likeliest to disagree, so others get only half the room.
    pub(crate) fn compare(&self, key: HashedKey<'_>, route: Route, looked_missing: bool) {
        let room: usize = if looked_missing { MAX_PENDING } else { MAX_PENDING / 2 };
        let pending: &mut Vec<Find> = &mut lock(&self.pending);
        let is_new: bool = !pending.iter().any(|find| find.digest == key.digest);
        if is_new && pending.len() < room && !self.is_disputed(key.digest) {
            pending.push(Find { key: key.bytes.into(), digest: key.digest, route });
            self.has_pending.notify_one();
        }
    }

    pub(super) fn take_pending(&self) -> Vec<Find> {
        mem::take(&mut lock(&self.pending))
    }

    /// `None` if this key has disagreed before, as a deleted row does that only some replicas have.
    pub(super) fn disagree(&self, find: &Find, now: Moment) -> Option<Trip> {
        let has_disagreed: bool = self.disagreed.contains(find.digest.low());
        self.disagreed.set(find.digest.low(), HANDLER_FINDS_IT);
        self.disagreed.insert(key_on_route(find.digest, find.route));
        if has_disagreed {
            return None;
        }
        let mut breaker: MutexGuard<'_, Breaker> = lock(&self.breaker);
        let trip: Trip = breaker.trip(find.route, now);
        self.paused_until.store(breaker.paused_until().0, Relaxed);
        self.keyspace_paused_until.store(breaker.keyspace_paused_until().0, Relaxed);
        Some(trip)
    }
}

/// The digest is secret, so this hash needs no seed of its own.
fn key_on_route(key: Digest, route: Route) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((key.0, route))
}
