//! What a keyspace's handles, layers and background tasks share. It has no key type.

use std::num::NonZero;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use siphasher::sip128::SipHasher13;

use super::found::FoundLately;
use super::stages::Stages;
use crate::checks::Checks;
use crate::clock::{Clock, Moment};
use crate::confirm::state::ConfirmState;
use crate::counters::Counters;
use crate::feed::Action;
use crate::feed::connection::Feed;
use crate::filter::state::FilterState;
use crate::key::Digest;
use crate::key_privacy::KeyPrivacy;
use crate::limit::Limit;
use crate::negative::store::NegativeStore;
use crate::observe::diagnosis::Guards;
use crate::observe::observer::Observer;
use crate::outcome::{Mode, PassReason};
use crate::per_second::PerSecond;
use crate::scope::Tag;
use crate::sync::Once;

pub(crate) struct KeyspaceState {
    pub(crate) name: Arc<str>,
    pub(crate) hasher: SipHasher13,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) kind: KeyspaceKind,
    pub(crate) filter: Option<Arc<FilterState>>,
    pub(crate) limit: Arc<Limit>,
    pub(crate) observer: Observer,
    pub(crate) found_lately: FoundLately,
    pub(crate) mounted: Mounted,
    pub(super) mode: AtomicUsize,
    pub(crate) key_privacy: Arc<KeyPrivacy>,
}

/// How the keyspace becomes certain that a key is missing.
pub(crate) enum KeyspaceKind {
    /// A call of the confirm query that began after the request did not find the key.
    Confirmed(Arc<ConfirmState>),
    /// The filter lacks the key, or this very request was answered "not found" a while ago.
    Stored(Stored),
}

/// The parts that only a keyspace with no confirm query has.
pub(crate) struct Stored {
    pub(crate) negative: Arc<NegativeStore>,
    pub(crate) feed: Option<Arc<Feed>>,
    pub(crate) checks: Arc<Checks>,
    /// Reads of a URL that was not known, and that found their record.
    pub(super) new_urls_found: PerSecond<256>,
}

/// The stages that a layer has been made for, or that a direct call has used.
#[derive(Default)]
pub(crate) struct Mounted {
    pub(super) filter: Once,
    cache: Once,
    pub(super) limit: Once,
    /// By a `HitRateLayer` of its own.
    pub(crate) hit_rate: Once,
    pub(crate) warned_of_order: Once,
}

impl Mounted {
    #[inline]
    pub(crate) fn note(&self, stages: Stages) {
        if stages.filter {
            self.filter.first();
        }
        if stages.cache {
            self.cache.first();
        }
        if stages.limit {
            self.limit.first();
        }
        if !stages.protects() {
            self.hit_rate.first();
        }
    }
}

impl KeyspaceState {
    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        Mode::ALL[self.mode.load(Relaxed)]
    }

    /// Tells keyspaces apart while they live.
    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        NonZero::new(ptr::from_ref(self).addr() as u64)
    }

    #[inline]
    pub(crate) fn digest(&self, key: &[u8]) -> Digest {
        Digest::of(&self.hasher, key)
    }

    #[inline]
    pub(crate) fn confirm(&self) -> Option<&ConfirmState> {
        if let KeyspaceKind::Confirmed(confirm) = &self.kind { Some(confirm) } else { None }
    }

    #[inline]
    pub(crate) fn stored(&self) -> Option<&Stored> {
        if let KeyspaceKind::Stored(stored) = &self.kind { Some(stored) } else { None }
    }

    pub(crate) fn feed(&self) -> Option<&Arc<Feed>> {
        self.stored()?.feed.as_ref()
    }

    pub(crate) fn can_reject(&self) -> bool {
        self.filter.is_some() || self.confirm().is_some()
    }

    pub(super) fn guards(&self) -> Guards {
        Guards {
            filter: self.filter.as_ref().map(|_| self.readiness()),
            has_limit_queue: super::report::has_limit_queue(self),
            confirm: self.confirm().map(|confirm| confirm.readiness(self.clock.now())),
            confirm_takes_one_key: self.confirm().is_some_and(|confirm| confirm.takes_one_key()),
            is_filter_mounted: self.mounted.filter.has_happened(),
            is_cache_mounted: self.mounted.cache.has_happened(),
            mode: self.mode(),
        }
    }

    /// Fails during an outage of the feed, when no request would get the read that it needs.
    #[inline]
    pub(crate) fn feed_readiness(&self) -> Result<(), PassReason> {
        if let Some(feed) = self.feed()
            && !feed.reads_in_time()
            && !feed.rejects_unconfirmed()
        {
            return Err(PassReason::FeedBehind);
        }
        Ok(())
    }

    /// Whether the feed and the filter can be trusted now.
    pub(crate) fn readiness(&self) -> Result<(), PassReason> {
        self.feed_readiness()?;
        match &self.filter {
            Some(filter) => filter.readiness(self.clock.now()),
            None => Ok(()),
        }
    }

    /// Called once a second.
    pub(super) fn tick(&self) {
        match &self.kind {
            KeyspaceKind::Confirmed(confirm) => confirm.calm.tick(),
            KeyspaceKind::Stored(stored) => stored.new_urls_found.reset(),
        }
    }

    pub(super) fn add_to_filter(&self, key: Digest) {
        if let Some(filter) = &self.filter {
            filter.admit(key);
        }
    }

    pub(super) fn was_missing_lately(&self, key: Digest) -> bool {
        match &self.kind {
            KeyspaceKind::Confirmed(confirm) => confirm.was_missing_lately(key),
            KeyspaceKind::Stored(stored) => stored.negative.was_missing_lately(key),
        }
    }

    /// A key that the filter has was answered "missing", so it is unknown until it is found again.
    pub(super) fn note_missing(&self, key: Digest, now: Moment) {
        match &self.kind {
            KeyspaceKind::Confirmed(confirm) => confirm.note_missing(key),
            KeyspaceKind::Stored(stored) => stored.negative.note_missing(key, now),
        }
    }

    /// Makes a change, from here or from another instance, take effect in this process.
    pub(crate) fn apply<'k>(
        &self,
        action: Action,
        keys: impl IntoIterator<Item = &'k [u8]>,
        hold_off: Duration,
    ) {
        let now: Moment = self.clock.now();
        for key in keys {
            let key: Digest = self.digest(key);
            if action == Action::Created {
                self.note_created(key);
            }
            self.forget_answers(Some(key), hold_off, now);
        }
        if matches!(action, Action::Clear | Action::Resync) {
            self.forget_answers(None, hold_off, now);
        }
        if action == Action::Resync
            && let Some(filter) = &self.filter
        {
            filter.stand_down();
        }
    }

    fn note_created(&self, key: Digest) {
        self.add_to_filter(key);
        match &self.kind {
            KeyspaceKind::Confirmed(confirm) => confirm.note_exists(key),
            KeyspaceKind::Stored(stored) => stored.checks.note_announced(key),
        }
    }

    /// For one key, or for all.
    fn forget_answers(&self, key: Option<Digest>, hold_off: Duration, now: Moment) {
        if let Some(stored) = self.stored() {
            stored.negative.invalidate(key, hold_off, now);
        }
    }
}
