//! Lets the layers of one call, and any `find` beneath them, tell each other what they did.
//!
//! Inner work runs within an outer layer's `poll`, so a thread-local that is set for the length of
//! that poll belongs to one call. If a task is spawned in between, the notes do not arrive. A count
//! is then less exact, work is done twice, or a 404 is remembered as an outside writer's would be.

use std::cell::Cell;
use std::num::NonZero;

use crate::outcome::Outcome;

/// Stands for a keyspace, a key or an entry.
pub(crate) type Tag = Option<NonZero<u64>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) keyspace: Tag,
    pub(crate) key: Tag,
    /// The read that a guard further out has decided, or whose answer it will store.
    pub(crate) read_in_hand: Tag,
    /// The write that a guard further out will announce.
    pub(crate) write_in_hand: Tag,
    /// The keyspace in whose miss limit the call holds a place.
    pub(crate) place_held_in: Tag,
    /// From beneath: how the call ended.
    pub(crate) outcome: Option<Outcome>,
    /// From beneath: some other key was missing, and this keyspace will not hear when it comes.
    pub(crate) is_second_hand: bool,
    /// From beneath: some other key was looked up, whether or not it was missing.
    pub(crate) has_looked_up_other: bool,
}

thread_local!(static CURRENT: Cell<Scope> = const { Cell::new(Scope::NONE) });

impl Scope {
    pub(crate) const NONE: Self = Self {
        keyspace: None,
        key: None,
        read_in_hand: None,
        write_in_hand: None,
        place_held_in: None,
        outcome: None,
        is_second_hand: false,
        has_looked_up_other: false,
    };

    /// The scope of the nearest layer further out.
    #[inline]
    pub(crate) fn outer() -> Self {
        CURRENT.get()
    }

    #[inline]
    pub(crate) fn tell_outer(note: impl FnOnce(&mut Self)) {
        let mut outer = CURRENT.get();
        note(&mut outer);
        CURRENT.set(outer);
    }

    #[inline]
    pub(crate) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let outer = CURRENT.get();
        CURRENT.set(Self {
            read_in_hand: self.read_in_hand.or(outer.read_in_hand),
            write_in_hand: self.write_in_hand.or(outer.write_in_hand),
            place_held_in: self.place_held_in.or(outer.place_held_in),
            ..*self
        });
        let _even_after_a_panic = Leave { scope: self, outer };
        work()
    }
}

struct Leave<'a> {
    scope: &'a mut Scope,
    outer: Scope,
}

impl Drop for Leave<'_> {
    #[inline]
    fn drop(&mut self) {
        let heard = CURRENT.replace(self.outer);
        (self.scope.outcome, self.scope.is_second_hand) = (heard.outcome, heard.is_second_hand);
        self.scope.has_looked_up_other = heard.has_looked_up_other;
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
