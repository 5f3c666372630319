//! The remembered "not found" answers: what is stored, for how long, and what invalidates it.
//!
//! An entry is found by its *slot*: a digest of the key and of all else in the request that the
//! answer may depend on.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::in_flight::InFlight;
use super::missing_since::MissingSince;
use super::stamps::{Stamp, Stamps};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::key::Digest;
use crate::lifetime::Lifetime;
use crate::lookup::Captured;
use crate::outcome::NotStored;

/// What an entry costs besides its answer: its slot, index, ghost key and spare capacity.
const ENTRY_OVERHEAD: usize = 224;
const MIN_BYTES: u64 = 64 * 1024;
/// A shard refuses an entry that is large beside its own share of the cap.
const MIN_SHARD_BYTES: u64 = 1 << 20;
const STAMP_SLOTS: usize = 1 << 16;
/// Answers kept for one variant that differ in what only the answer names, such as `Vary`.
const WAYS: u128 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) lifetime: Lifetime,
    pub(crate) jitter: f64,
    pub(crate) max_bytes: u64,
    pub(crate) hold_off: Duration,
    pub(crate) max_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lifetime: Lifetime::Growing,
            jitter: 0.1,
            max_bytes: 32 << 20,
            hold_off: Duration::ZERO,
            max_wait: Duration::from_secs(2),
        }
    }
}

#[derive(Clone)]
struct Entry {
    /// `None` stands for `()`, so that a plain service's hit follows no pointer.
    absence: Option<Arc<dyn Any + Send + Sync>>,
    stamp: Stamp,
    began: Moment,
    expires: Moment,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Digest, Entry> for ByBytes {
    fn weight(&self, _: &Digest, entry: &Entry) -> u64 {
        entry.bytes
    }
}

/// The right to store the answer of a call that has not yet asked storage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StorePermit {
    key: Digest,
    pub(crate) slot: Digest,
    stamp: Stamp,
    began: Moment,
}

pub(crate) struct NegativeStore {
    pub(crate) settings: Settings,
    pub(super) in_flight: InFlight,
    entries: Cache<Digest, Entry, ByBytes>,
    stamps: Stamps,
    missing_since: MissingSince,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let Self { lifetime, jitter, max_bytes, max_wait, .. } = *self;
        ConfigError::unless(
            !lifetime.longest().is_zero(),
            "negative_ttl",
            "must be longer than zero",
        )?;
        ConfigError::unless((0.0..1.0).contains(&jitter), "jitter", "must be in 0..1")?;
        ConfigError::unless(
            max_bytes >= MIN_BYTES,
            "negative_max_bytes",
            "must be 64 KiB or more",
        )?;
        ConfigError::unless(!max_wait.is_zero(), "max_wait", "must be longer than zero")
    }
}

impl NegativeStore {
    pub(crate) fn new(settings: Settings) -> Result<Self, ConfigError> {
        let max_bytes = settings.max_bytes;
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .estimated_items_capacity((max_bytes / ENTRY_OVERHEAD as u64).min(1 << 26) as usize)
            .shards(1 << (max_bytes / MIN_SHARD_BYTES).clamp(1, 128).ilog2())
            .build()
            .map_err(|error| ConfigError::new("negative_max_bytes", error))?;
        let hasher = DefaultHashBuilder::default();
        Ok(Self {
            settings,
            in_flight: InFlight::new(),
            entries: Cache::with_options(options, ByBytes, hasher, DefaultLifecycle::default()),
            stamps: Stamps::new(STAMP_SLOTS),
            missing_since: MissingSince::new(),
        })
    }

    /// Replays a live entry, or names the slot where an answer would go.
    #[inline]
    pub(crate) fn find<T>(
        &self,
        key: Digest,
        variant: Digest,
        now: Moment,
        mut replay: impl FnMut(&dyn Any, Duration) -> Option<T>,
    ) -> Result<T, Digest> {
        for way in 0..WAYS {
            let slot = Digest(variant.0 ^ way);
            let Some(entry) = self.entries.get(&slot) else { return Err(slot) };
            if now >= entry.expires || !self.stamps.is_valid(key.low(), entry.stamp) {
                return Err(slot);
            }
            let absence = entry.absence.as_deref().unwrap_or(&());
            if let Some(answer) = replay(absence, now.since(entry.began)) {
                return Ok(answer);
            }
        }
        Err(Digest(variant.0 ^ (WAYS - 1)))
    }

    /// `None` while the key is held off.
    #[inline]
    pub(crate) fn permit(&self, key: Digest, slot: Digest, now: Moment) -> Option<StorePermit> {
        let stamp = self.stamps.begin(key.low(), now.0)?;
        Some(StorePermit { key, slot, stamp, began: now })
    }

    pub(crate) fn store<A: Send + Sync + 'static>(
        &self,
        permit: StorePermit,
        captured: Captured<A>,
        now: Moment,
    ) -> Result<(), NotStored> {
        let StorePermit { key, slot, stamp, began } = permit;
        if !self.stamps.is_valid(key.low(), stamp) {
            return Err(NotStored::Invalidated);
        }
        // The entry's own history counts too: `/result?job=2` is new, however long `?job=1` was missing.
        let missing_for = self.missing_since.note(key, now).min(self.missing_since.note(slot, now));
        let expires = self.expiry(&captured, missing_for, began, now);
        if expires <= now {
            return Err(NotStored::Expired);
        }
        let bytes = captured.heap_bytes.saturating_add(ENTRY_OVERHEAD + size_of::<A>()) as u64;
        if bytes > self.entries.shard_capacity() / 2 {
            return Err(NotStored::TooLarge);
        }
        let is_unit: bool = TypeId::of::<A>() == TypeId::of::<()>();
        let absence: Option<Arc<dyn Any + Send + Sync>> =
            if is_unit { None } else { Some(Arc::new(captured.absence)) };
        self.entries.insert(slot, Entry { absence, stamp, began, expires, bytes });
        self.in_flight.note_shared(slot);
        Ok(())
    }

    fn expiry<A>(
        &self,
        captured: &Captured<A>,
        missing_for: Duration,
        began: Moment,
        now: Moment,
    ) -> Moment {
        let lifetime: Lifetime = self.settings.lifetime;
        let jitter: f64 = self.settings.jitter * fastrand::f64();
        // The answer may already have spent some of its time in another cache.
        let longest: Duration = lifetime.after(Duration::MAX, jitter).saturating_sub(captured.age);
        let ttl: Duration = lifetime.after(missing_for, jitter).min(longest);
        let expires: Moment = match lifetime {
            // Counted from when storage was asked, since that is when the answer was last known true.
            Lifetime::Fixed(_) => began.plus(ttl),
            // This can be as short as a second, which slow storage would use up before it answers.
            Lifetime::Growing => now.plus(ttl),
        };
        expires.min(began.plus(captured.fresh_for))
    }

    /// Storage did not have the key, whether or not that answer is stored.
    pub(crate) fn note_missing(&self, key: Digest, now: Moment) {
        self.missing_since.note(key, now);
    }

    #[inline]
    pub(crate) fn was_missing_lately(&self, key: Digest) -> bool {
        self.missing_since.contains(key)
    }

    /// Some caller got the record, so the lifetime of the key's entries starts afresh.
    #[inline]
    pub(crate) fn note_found(&self, key: Digest) {
        self.missing_since.remove(key);
    }

    /// Invalidates the entries and fills of one key or all, and stores none for at least `hold`.
    pub(crate) fn invalidate(&self, key: Option<Digest>, hold: Duration, now: Moment) {
        let hold = hold.max(self.settings.hold_off);
        let held_until = if hold.is_zero() { 0 } else { now.plus(hold).0 };
        self.stamps.invalidate(key.map(Digest::low), held_until);
        match key {
            Some(key) => self.note_found(key),
            None => self.missing_since.clear(now),
        }
    }

    /// Entries and their bytes, counting invalid ones that have not been evicted yet.
    pub(crate) fn size(&self) -> (u64, u64) {
        (self.entries.len() as u64, self.entries.weight())
    }
}
