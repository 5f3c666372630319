//! Keys admitted since a scan, which the scanned set may lack.
//!
//! They go into Bloom filters of growing size that take concurrent writes, which `bloomfilter`
//! does not. The last one never fills: past its capacity it only lets more missing keys through.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::key::Digest;

/// The blocks of each level: 64 KiB, 1 MiB and 32 MiB.
const BLOCKS: [usize; 3] = [1 << 12, 1 << 16, 1 << 21];
/// 32 bits a key, for about one false positive in 20,000.
const KEYS_PER_BLOCK: usize = 4;
const BITS_PER_WORD: u32 = 5;

type Block = [AtomicU64; 2];

#[derive(Debug, Default)]
pub(super) struct RecentKeys {
    len: AtomicUsize,
    levels: [OnceLock<Box<[Block]>>; BLOCKS.len()],
}

/// Each 6 bits of the hash choose one bit of a word.
fn mask(hash: u64) -> u64 {
    let mut mask: u64 = 0;
    for nth in 0..BITS_PER_WORD {
        mask |= 1 << ((hash >> (6 * nth)) & 63);
    }
    mask
}

/// The two words that stand for the key, each with the key's bits.
fn words(level: &[Block], key: Digest) -> impl Iterator<Item = (&AtomicU64, u64)> {
    let block: &Block = &level[key.high() as usize & (level.len() - 1)];
    block.iter().zip([mask(key.low()), mask(key.low() >> 32)])
}

fn level_contains(level: &[Block], key: Digest) -> bool {
    words(level, key).all(|(word, mask)| word.load(SeqCst) & mask == mask)
}

impl RecentKeys {
    pub(super) fn insert(&self, key: Digest) {
        // A key that is written again and again takes room once.
        if self.contains(key) {
            return;
        }
        let len = self.len.fetch_add(1, SeqCst);
        let index = BLOCKS.iter().position(|blocks| len < blocks * KEYS_PER_BLOCK);
        let index = index.unwrap_or(BLOCKS.len() - 1);
        let level = self.levels[index]
            .get_or_init(|| (0..BLOCKS[index]).map(|_| Block::default()).collect());
        for (word, mask) in words(level, key) {
            word.fetch_or(mask, SeqCst);
        }
    }

    #[inline]
    pub(super) fn contains(&self, key: Digest) -> bool {
        let mut levels = self.levels.iter().filter_map(OnceLock::get);
        self.len() > 0 && levels.any(|level| level_contains(level, key))
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }
}
