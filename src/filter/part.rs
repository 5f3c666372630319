//! One part of the Bloom set: a filter of the `bloomfilter` crate, over the hashes of keys.

use std::hash::{Hash, Hasher};

/// The secret seed is in the hash of the key, so the parts need only two seeds that differ.
pub(super) const PART_SEED: &[u8; 32] = b"tower-miss-guard bloom part seed";

pub(super) type Part = bloomfilter::Bloom<KeyHash>;

/// A key's seeded hash. It feeds a part's hasher the same bytes on every platform.
#[derive(Clone, Copy)]
pub(super) struct KeyHash(pub(super) u64);

impl Hash for KeyHash {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.to_le());
    }
}

impl KeyHash {
    /// Which of this many parts the key belongs to.
    #[inline]
    pub(super) fn part_index(self, parts: usize) -> usize {
        ((u128::from(self.0) * parts as u128) >> 64) as usize
    }
}
