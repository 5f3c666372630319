//! Counts a call exactly once, when it ends or is dropped.

use std::mem;
use std::sync::Arc;

use crate::guard::mount::Mount;
use crate::key::{Digest, EncodedKey};
use crate::lookup::Keyed;
use crate::outcome::Outcome;
use crate::stats::Counter;

pub(crate) struct Tally<L: Keyed> {
    pub(crate) mount: Arc<Mount<L>>,
    pub(crate) key: Option<EncodedKey<L::Key>>,
    /// The key's digest, if it has been worked out.
    pub(crate) digest: Option<Digest>,
    counted: bool,
}

impl<L: Keyed> Tally<L> {
    #[inline]
    pub(crate) fn new(mount: &Arc<Mount<L>>) -> Self {
        Self { mount: mount.clone(), key: None, digest: None, counted: false }
    }

    /// For a call that is not this lookup's.
    pub(crate) fn skip(&mut self) {
        self.counted = true;
    }

    #[inline]
    pub(crate) fn count(&mut self, outcome: Outcome) {
        if mem::replace(&mut self.counted, true) {
            return;
        }
        let core = &self.mount.core;
        core.stats.add(Counter::Outcome(outcome));
        if let Some(key) = self.key.as_ref().filter(|_| outcome.is_missing()) {
            let digest = self.digest.unwrap_or_else(|| core.digest(key.as_bytes()));
            core.stats.note_missing(key.as_bytes(), digest.low() ^ key.qualifier);
        }
    }
}

impl<L: Keyed> Drop for Tally<L> {
    #[inline]
    fn drop(&mut self) {
        if !self.counted {
            self.count(if std::thread::panicking() { Outcome::Error } else { Outcome::Cancelled });
        }
    }
}
