//! Lets the layers of one call, and any `find` beneath them, tell each other what they did.
//!
//! Inner work runs within an outer layer's `poll`, so a thread-local that is set for the length of
//! that poll belongs to one call. If a task is spawned in between, the notes do not arrive. A count
//! is then less exact, work is done twice, or a 404 is remembered as an outside writer's would be.

use std::cell::Cell;
use std::num::NonZero;

use crate::outcome::Outcome;

/// A short stand-in for a keyspace, a key or a cache entry, which is only ever compared.
pub(crate) type Tag = Option<NonZero<u64>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) keyspace: Tag,
    pub(crate) key: Tag,
    /// The read that a guard further out has decided, or whose answer it will store.
    pub(crate) decided_read: Tag,
    /// The write that a guard further out will announce.
    pub(crate) announced_write: Tag,
    /// The keyspace whose miss limit a layer further out has already taken the call through.
    pub(crate) admitted_by: Tag,
    /// From beneath: how the call ended.
    pub(crate) outcome: Option<Outcome>,
    /// From beneath: some other key was missing, and this keyspace will not hear when it comes.
    pub(crate) other_key_missed: bool,
    /// From beneath: some other key was looked up, whether or not it was missing.
    pub(crate) other_key_looked_up: bool,
}

thread_local!(static CURRENT: Cell<Scope> = const { Cell::new(Scope::NONE) });

impl Scope {
    pub(crate) const NONE: Self = Self {
        keyspace: None,
        key: None,
        decided_read: None,
        announced_write: None,
        admitted_by: None,
        outcome: None,
        other_key_missed: false,
        other_key_looked_up: false,
    };

    /// The scope of the nearest layer further out.
    #[inline]
    pub(crate) fn outer() -> Self {
        CURRENT.get()
    }

    /// Leaves a note for that layer.
    #[inline]
    pub(crate) fn tell_outer(note: impl FnOnce(&mut Self)) {
        let mut outer: Self = CURRENT.get();
        note(&mut outer);
        CURRENT.set(outer);
    }

    /// Runs `work` with this as the scope further out, and keeps the notes that it leaves.
    #[inline]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let outer: Self = CURRENT.get();
        CURRENT.set(Self {
            decided_read: self.decided_read.or(outer.decided_read),
            announced_write: self.announced_write.or(outer.announced_write),
            admitted_by: self.admitted_by.or(outer.admitted_by),
            ..*self
        });
        let _leave: Leave<'_> = Leave { scope: self, outer };
        work()
    }
}

/// Puts the outer scope back, even after a panic.
struct Leave<'a> {
    scope: &'a mut Scope,
    outer: Scope,
}

impl Drop for Leave<'_> {
    #[inline]
    fn drop(&mut self) {
        let inner: Scope = CURRENT.replace(self.outer);
        self.scope.outcome = inner.outcome;
        self.scope.other_key_missed = inner.other_key_missed;
        self.scope.other_key_looked_up = inner.other_key_looked_up;
    }
}

/// Says that your own cache had the record, so that this call counts as [`Outcome::CacheHit`].
///
/// Call it beneath [`HitRateLayer`](crate::HitRateLayer) or [`protect`](crate::Keyspace::protect), on
/// the handler's own task. It does nothing on a task that the handler spawns. An HTTP or gRPC handler
/// can put `Outcome::CacheHit` in its response's extensions instead.
///
/// ```
/// # use std::collections::HashMap;
/// fn cached_user(cache: &HashMap<u64, String>, id: u64) -> Option<&String> {
///     cache.get(&id).inspect(|_| tower_miss_guard::note_cache_hit())
/// }
/// ```
pub fn note_cache_hit() {
    Scope::tell_outer(|outer| outer.outcome = Some(Outcome::CacheHit));
}
