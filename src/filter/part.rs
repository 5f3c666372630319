//! One part of the Bloom set. `bloomfilter` builds it, and its stored form is probed here.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

/// Absent keys get past this many probes one time in twenty.
const PROBES_AT_ONCE: u64 = 4;
const HEADER_BYTES: usize = 45;
const LARGEST_PRIME: u64 = u64::MAX - 58;
/// The secret is in the hash of the key, so the parts need only two seeds that differ.
pub(super) const PART_SEED: &[u8; 32] = b"tower-miss-guard bloom part seed";

pub(super) type Part = bloomfilter::Bloom<Hashed>;

/// A key's seeded hash. It feeds a part's hasher the same bytes on every platform.
#[derive(Clone, Copy)]
pub(super) struct Hashed(pub(super) u64);

impl Hash for Hashed {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.to_le());
    }
}

impl Hashed {
    #[inline]
    pub(super) fn part(self, parts: usize) -> usize {
        ((u128::from(self.0) * parts as u128) >> 64) as usize
    }

    /// Inlined, the seed is a constant and the two hashes are worked out side by side.
    #[inline(always)]
    fn rehash(self, seed: [u8; 16]) -> u64 {
        let seed = u128::from_le_bytes(seed);
        let mut hasher = SipHasher13::new_with_keys(seed as u64, (seed >> 64) as u64);
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// The answer of `Part::check`, by the formula in `docs/formats.md`.
///
/// `check` hashes between its probes and branches on each, so it waits for one cache miss after
/// another. Here the hashing comes first, and the misses overlap.
#[inline]
pub(super) fn holds(part: &Part, key: Hashed) -> bool {
    let seeds = PART_SEED.as_chunks().0;
    let (a, b) = (key.rehash(seeds[0]), key.rehash(seeds[1]));
    let bits = &part.as_slice()[HEADER_BYTES..];
    let probes = u64::from(part.number_of_hash_functions());
    let probe = |i: u64| {
        let value = match i {
            0 => a,
            1 => b,
            _ => a.wrapping_add(i.wrapping_mul(b)) % LARGEST_PRIME,
        };
        let bit = value % (bits.len() as u64 * 8);
        bits[(bit / 8) as usize] >> (bit % 8)
    };
    // With fewer probes than that, the last is repeated.
    let first = (0..PROBES_AT_ONCE).fold(1, |all, i| all & probe(i.min(probes - 1)));
    first == 1 && (PROBES_AT_ONCE..probes).all(|i| probe(i) & 1 == 1)
}
