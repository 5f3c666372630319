//! The most frequent of many values, in fixed memory.

use std::fmt::Display;
use std::hash::Hash;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};

const SAMPLE: usize = 256;
const SHOWN: usize = 10;

/// An even sample of the values that it was offered. It never reallocates.
pub(super) struct Sample<T> {
    offered: u64,
    kept: Vec<T>,
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { offered: 0, kept: Vec::with_capacity(SAMPLE) }
    }
}

impl<T> Sample<T> {
    pub(super) fn offered(&self) -> u64 {
        self.offered
    }

    /// Makes the value only if it is kept.
    #[inline]
    pub(super) fn offer(&mut self, value: impl FnOnce() -> T) {
        self.offered += 1;
        if self.kept.len() < SAMPLE {
            self.kept.push(value());
        } else if let Some(slot) = self.kept.get_mut(fastrand::u64(..self.offered) as usize) {
            *slot = value();
        }
    }
}

pub(super) struct Top<T>(FrequentItemsSketch<T>);

impl<T: Eq + Hash> Default for Top<T> {
    fn default() -> Self {
        Self(FrequentItemsSketch::new(512).expect("512 is a power of two"))
    }
}

impl<T: Copy + Ord + Hash + Display> Top<T> {
    pub(super) fn absorb<S>(&mut self, sample: &Sample<S>, value: impl Fn(&S) -> Option<T>) {
        let mut values: Vec<_> = sample.kept.iter().filter_map(value).collect();
        values.sort_unstable();
        for same in values.chunk_by(PartialEq::eq) {
            // A value that is in a sample once may have been offered just that once.
            let scaled = same.len() as u64 * sample.offered / sample.kept.len() as u64;
            self.0.update_with_weight(same[0], if same.len() == 1 { 1 } else { scaled });
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    /// As text, with a low estimate of each one's count, most first.
    pub(super) fn most(&self) -> impl Iterator<Item = (String, u64)> {
        let mut rows = self.0.frequent_items(ErrorType::NoFalseNegatives);
        rows.sort_by(|a, b| b.lower_bound().cmp(&a.lower_bound()).then(a.item().cmp(b.item())));
        rows.into_iter().take(SHOWN).map(|row| (row.item().to_string(), row.lower_bound()))
    }
}
