//! Simulates a negative cache on a sample of the missing keys, to see how many it would let through.
//!
//! The sample is the keys with the lowest hashes, so a key is in it either every time or never. A
//! hot key adds no noise, since it gets through only once in each lifetime of its entry.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::Moment;
use crate::lifetime::Lifetime;

const HASHES_PER_SAMPLE: usize = 1024;
const MAX_ENTRIES: usize = 4096;

/// The lowest of the hashes that it was given, in order and each once. It never reallocates.
pub(super) struct LowestHashes(Vec<u64>);

impl Default for LowestHashes {
    fn default() -> Self {
        Self(Vec::with_capacity(HASHES_PER_SAMPLE))
    }
}

impl LowestHashes {
    /// Every hash below this was kept.
    #[inline]
    fn cutoff(&self) -> u64 {
        self.0.get(HASHES_PER_SAMPLE - 1).copied().unwrap_or(u64::MAX)
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u64) {
        if hash < self.cutoff()
            && let Err(index) = self.0.binary_search(&hash)
        {
            self.0.truncate(HASHES_PER_SAMPLE - 1);
            self.0.insert(index, hash);
        }
    }
}

struct Entry {
    missing_since: Moment,
    expires: Moment,
    has_repeated: bool,
}

pub(super) struct Repeats {
    lifetime: Lifetime,
    entries: BTreeMap<u64, Entry>,
    /// No hash below this was dropped in this round. A round is as long as the longest lifetime.
    cutoff: u64,
    /// The same for the round before, whose entries may not have expired yet.
    previous_cutoff: u64,
    round_began: Moment,
}

impl Repeats {
    pub(super) fn new(lifetime: Lifetime, now: Moment) -> Self {
        Self {
            lifetime,
            entries: BTreeMap::new(),
            cutoff: u64::MAX,
            previous_cutoff: u64::MAX,
            round_began: now,
        }
    }

    /// An estimate of how many of the keys behind these samples would not have been in the cache.
    pub(super) fn first_misses(&mut self, samples: &[LowestHashes], at: Moment) -> f64 {
        self.begin_round_if_due(at);
        self.forget_old_entries(at);
        self.cutoff = samples.iter().map(LowestHashes::cutoff).fold(self.cutoff, u64::min);
        let cutoff: u64 = self.cutoff.min(self.previous_cutoff);

        let mut sampled: u32 = 0;
        for &hash in samples.iter().flat_map(|sample| &sample.0) {
            let new: Entry = Entry { missing_since: at, expires: at, has_repeated: false };
            let entry: &mut Entry = self.entries.entry(hash).or_insert(new);
            entry.has_repeated = at > entry.missing_since;
            if at >= entry.expires {
                sampled += u32::from(hash < cutoff);
                entry.expires = at.plus(self.lifetime.after(at.since(entry.missing_since), 0.0));
            }
        }
        while self.entries.len() > MAX_ENTRIES
            && let Some((dropped, _)) = self.entries.pop_last()
        {
            self.cutoff = self.cutoff.min(dropped);
        }
        f64::from(sampled) * (u64::MAX as f64 / cutoff.max(1) as f64)
    }

    fn begin_round_if_due(&mut self, now: Moment) {
        let age: Duration = now.since(self.round_began);
        let round: Duration = self.lifetime.longest();
        if age >= round {
            self.previous_cutoff = if age / 2 < round { self.cutoff } else { u64::MAX };
            self.cutoff = u64::MAX;
            self.round_began = now;
        }
    }

    fn forget_old_entries(&mut self, now: Moment) {
        let lifetime: Lifetime = self.lifetime;
        let longest: Duration = lifetime.longest();
        self.entries.retain(|_, entry| {
            // A lifetime that grows needs the key's past, but a scan must not crowd the table.
            let kept_after_expiry: Duration = match lifetime {
                Lifetime::Fixed(_) => Duration::ZERO,
                Lifetime::Growing if entry.has_repeated => longest * 10,
                Lifetime::Growing => longest,
            };
            now < entry.expires.plus(kept_after_expiry)
        });
    }
}
