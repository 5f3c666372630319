//! A set-associative cache of hashes, of fixed size and with no lock.
//!
//! It can forget a hash, or take one for another. So it only ever decides what is worth doing, and
//! never an answer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const WAYS: usize = 8;

// A slot is `EMPTY`, or holds a *mark*: the top 30 bits of a hash, `TAKEN`, and perhaps `FLAG`.
const EMPTY: u32 = 0;
const TAKEN: u32 = 0b10;
/// One bit that the user of the table can keep with each hash.
const FLAG: u32 = 0b01;

#[derive(Debug, Default)]
#[repr(align(32))]
struct Bucket([AtomicU32; WAYS]);

/// The hashes must be seeded with a secret. When a bucket is full, one of its marks is forgotten.
#[derive(Debug)]
pub(crate) struct Marks(Box<[Bucket]>);

/// The hash's mark, with no flag.
#[inline]
fn mark_of(hash: u64) -> u32 {
    ((hash >> 32) as u32 & !FLAG) | TAKEN
}

impl Bucket {
    /// The way that holds this mark, and its flag.
    #[inline]
    fn find(&self, mark: u32) -> Option<(usize, bool)> {
        for (way, slot) in self.0.iter().enumerate() {
            let found: u32 = slot.load(Relaxed);
            if found & !FLAG == mark {
                return Some((way, found & FLAG != 0));
            }
        }
        None
    }
}

impl Marks {
    /// `slots` is a power of two, and each takes 4 bytes.
    pub(crate) fn new(slots: usize) -> Self {
        Self((0..slots / WAYS).map(|_| Bucket::default()).collect())
    }

    #[inline]
    fn bucket_index(&self, hash: u64) -> usize {
        hash as usize & (self.0.len() - 1)
    }

    /// The number of the hash's slot, and its flag.
    #[inline]
    pub(crate) fn find(&self, hash: u64) -> Option<(usize, bool)> {
        let index: usize = self.bucket_index(hash);
        let (way, flag) = self.0[index].find(mark_of(hash))?;
        Some((index * WAYS + way, flag))
    }

    #[inline]
    pub(crate) fn flag(&self, hash: u64) -> Option<bool> {
        self.find(hash).map(|(_, flag)| flag)
    }

    #[inline]
    pub(crate) fn contains(&self, hash: u64) -> bool {
        self.find(hash).is_some()
    }

    /// Calls `prepare` with the number of the slot, before any other thread can find the mark.
    pub(crate) fn set_with(&self, hash: u64, flag: bool, prepare: impl FnOnce(usize)) {
        let index: usize = self.bucket_index(hash);
        let bucket: &Bucket = &self.0[index];
        let mark: u32 = mark_of(hash);
        let way: usize = match bucket.find(mark).or_else(|| bucket.find(EMPTY)) {
            Some((way, _)) => way,
            None => fastrand::usize(..WAYS),
        };
        prepare(index * WAYS + way);
        bucket.0[way].store(if flag { mark | FLAG } else { mark }, Relaxed);
    }

    pub(crate) fn set(&self, hash: u64, flag: bool) {
        self.set_with(hash, flag, |_| {});
    }

    #[inline]
    pub(crate) fn insert(&self, hash: u64) {
        // Reading first keeps a hot key's cache line shared between cores.
        if !self.contains(hash) {
            self.set(hash, false);
        }
    }

    #[inline]
    pub(crate) fn remove(&self, hash: u64) {
        // Two threads may have put the mark in two slots.
        for slot in &self.0[self.bucket_index(hash)].0 {
            if slot.load(Relaxed) & !FLAG == mark_of(hash) {
                slot.store(EMPTY, Relaxed);
            }
        }
    }
}
