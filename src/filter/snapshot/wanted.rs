//! Decides from a snapshot's date and number of keys whether it is loaded.

use std::time::SystemTime;

use super::is_in_the_future;
use crate::error::SnapshotError;
use crate::filter::state::{View, has_shrunk};

/// What a snapshot is compared with.
pub(in crate::filter) struct Wanted {
    /// A snapshot whose scan began at or before this time is ignored.
    after: Option<SystemTime>,
    /// When the scan of the set in use began. A snapshot of that scan is ignored too.
    in_use: Option<SystemTime>,
    /// The keys of the set in use, unless a snapshot may have far fewer.
    keys_before: u64,
    min_keys: u64,
}

impl Wanted {
    pub(in crate::filter) fn new(view: &View, min_keys: u64, may_shrink: bool) -> Self {
        let mut wanted: Self = Self { after: None, in_use: None, keys_before: 0, min_keys };
        let Some(loaded) = &view.loaded else { return wanted };
        wanted.in_use = Some(loaded.start.time);
        if !may_shrink {
            wanted.keys_before = loaded.keys;
        }
        // An older file replaces a newer one, so that an operator can put yesterday's back. It does
        // not replace this instance's own scan, which `rebuild` has promised is in use. A scan that
        // is dated in the future shows that the clock was set back, and so says nothing of order.
        if !loaded.is_from_snapshot && !is_in_the_future(loaded.start.time) {
            wanted.after = Some(loaded.start.time);
        }
        wanted
    }

    /// `Ok(false)` if the snapshot is to be ignored without a warning.
    pub(super) fn check(&self, began: SystemTime, keys: u64) -> Result<bool, SnapshotError> {
        if self.in_use == Some(began) || self.after.is_some_and(|after| began <= after) {
            return Ok(false);
        }
        if keys < self.min_keys {
            return Err(SnapshotError::TooFewKeys { min_keys: self.min_keys, found: keys });
        }
        if has_shrunk(self.keys_before, keys) {
            return Err(SnapshotError::Shrunk { before: self.keys_before, found: keys });
        }
        Ok(true)
    }
}
