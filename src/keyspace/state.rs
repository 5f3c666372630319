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
use crate::clock::Clock;
use crate::confirm::state::ConfirmState;
use crate::counters::Counters;
use crate::feed::Action;
use crate::feed::connection::Feed;
use crate::filter::state::FilterState;
use crate::key::Digest;
use crate::limit::Limit;
use crate::negative::store::NegativeStore;
use crate::observe::diagnosis::Guards;
use crate::observe::observer::Observer;
use crate::outcome::{Mode, PassReason};
use crate::scope::Tag;
use crate::sync::Once;

pub(crate) struct KeyspaceState {
    pub(crate) name: Arc<str>,
    pub(crate) hasher: SipHasher13,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) certainty: Certainty,
    pub(crate) filter: Option<Arc<FilterState>>,
    pub(crate) limit: Arc<Limit>,
    pub(crate) observer: Observer,
    pub(crate) found_lately: FoundLately,
    pub(crate) mounted: Mounted,
    pub(super) mode: AtomicUsize,
    pub(super) log_keys: bool,
    /// Set by a layer whose keys are credentials.
    pub(crate) has_secret_keys: Arc<Once>,
}

/// How the keyspace becomes certain that a key is missing.
pub(crate) enum Certainty {
    /// A call of the confirm query that began after the request did not find the key.
    Confirmed(Arc<ConfirmState>),
    /// The filter lacks the key, or this very request was answered "not found" a while ago.
    Stored(Stored),
}

pub(crate) struct Stored {
    pub(crate) negative: Arc<NegativeStore>,
    pub(crate) feed: Option<Arc<Feed>>,
    pub(crate) checks: Arc<Checks>,
}

/// The stages that a layer has been made for, or that a direct call has used.
#[derive(Default)]
pub(crate) struct Mounted {
    filter: Once,
    cache: Once,
    pub(super) limit: Once,
    /// By a `HitRateLayer` of its own.
    pub(crate) hit_rate: Once,
    pub(crate) warned_of_order: Once,
}

impl Mounted {
    #[inline]
    pub(crate) fn note(&self, stages: Stages) {
        let all = [
            (stages.filter, &self.filter),
            (stages.cache, &self.cache),
            (stages.limit, &self.limit),
            (!stages.protects(), &self.hit_rate),
        ];
        all.iter().filter(|(is_used, _)| *is_used).for_each(|(_, stage)| _ = stage.first());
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

    pub(crate) fn confirm(&self) -> Option<&ConfirmState> {
        if let Certainty::Confirmed(confirm) = &self.certainty { Some(confirm) } else { None }
    }

    pub(crate) fn stored(&self) -> Option<&Stored> {
        if let Certainty::Stored(stored) = &self.certainty { Some(stored) } else { None }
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
            is_filter_mounted: self.mounted.filter.has_happened(),
            is_cache_mounted: self.mounted.cache.has_happened(),
            mode: self.mode(),
        }
    }

    /// Fails during an outage of the feed, when no request would get the read that it needs.
    #[inline]
    pub(crate) fn feed_readiness(&self) -> Result<(), PassReason> {
        let usable = |feed: &Arc<Feed>| feed.reads_in_time() || feed.rejects_unconfirmed();
        if self.feed().is_none_or(usable) { Ok(()) } else { Err(PassReason::FeedBehind) }
    }

    pub(crate) fn readiness(&self) -> Result<(), PassReason> {
        let now = self.clock.now();
        self.feed_readiness()?;
        self.filter.as_ref().map_or(Ok(()), |filter| filter.readiness(now))
    }

    /// The key exists, although it may have looked missing.
    pub(super) fn learn(&self, key: Digest) {
        self.filter.iter().for_each(|filter| filter.admit(key));
        match &self.certainty {
            Certainty::Confirmed(confirm) => confirm.note_exists(key),
            Certainty::Stored(stored) => stored.checks.hear(key),
        }
    }

    /// Makes a change, from here or from a peer, take effect in this process.
    pub(crate) fn apply<'k>(
        &self,
        action: Action,
        keys: impl IntoIterator<Item = &'k [u8]>,
        hold: Duration,
    ) {
        let now = self.clock.now();
        let forget = |key| self.stored().map(|stored| stored.negative.invalidate(key, hold, now));
        for key in keys.into_iter().map(|key| self.digest(key)) {
            if action == Action::Created {
                self.learn(key);
            }
            forget(Some(key));
        }
        if matches!(action, Action::Clear | Action::Resync) {
            forget(None);
        }
        if action == Action::Resync {
            self.filter.iter().for_each(|filter| filter.stand_down());
        }
    }
}
