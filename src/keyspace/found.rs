//! Reads that found their record lately. They are *known*, and go straight to the inner service.
//!
//! This can only pass a request on, so a stale or colliding mark costs one lookup and no record.

use crate::marks::Marks;

const ONLY_FOUND: bool = false;
/// Some requests get the record and others do not, so the guards must keep looking at each.
const ALSO_MISSED: bool = true;

/// A mark is a seeded hash of a URL or a key, and of any credentials that the record was found with.
pub(crate) struct FoundLately(Marks);

impl Default for FoundLately {
    fn default() -> Self {
        Self(Marks::new(1 << 16))
    }
}

impl FoundLately {
    /// Whether no request with this mark has missed since, so that the guards need not look at it.
    #[inline]
    pub(crate) fn is_always_found(&self, mark: u64) -> bool {
        self.0.flag(mark) == Some(ONLY_FOUND)
    }

    #[inline]
    pub(crate) fn contains(&self, mark: u64) -> bool {
        self.0.contains(mark)
    }

    #[inline]
    pub(crate) fn note_found(&self, mark: u64, was_missed_lately: impl FnOnce() -> bool) {
        if !self.contains(mark) {
            self.0.set(mark, if was_missed_lately() { ALSO_MISSED } else { ONLY_FOUND });
        }
    }

    /// The second miss takes the mark away.
    #[inline]
    pub(crate) fn note_missing(&self, mark: u64) {
        match self.0.flag(mark) {
            Some(ONLY_FOUND) => self.0.set(mark, ALSO_MISSED),
            Some(ALSO_MISSED) => self.0.remove(mark),
            None => {}
        }
    }
}
