//! The most frequent of many values, in fixed memory.

use std::hash::Hash;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};

const SAMPLE: usize = 256;
const LISTED: usize = 10;

/// An even sample of the values that it was offered, by reservoir sampling. It never reallocates.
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

impl<T: Copy + Ord + Hash> Top<T> {
    pub(super) fn add(&mut self, value: T) {
        self.0.update_with_weight(value, 1);
    }

    /// Adds each value of the sample, scaled up to all that the sample was offered.
    pub(super) fn add_sample<S>(&mut self, sample: &Sample<S>, value: impl Fn(&S) -> Option<T>) {
        let mut values: Vec<T> = sample.kept.iter().filter_map(value).collect();
        values.sort_unstable();
        for same in values.chunk_by(PartialEq::eq) {
            // A value that is in a sample once may have been offered just that once.
            let scaled: u64 = same.len() as u64 * sample.offered / sample.kept.len() as u64;
            self.0.update_with_weight(same[0], if same.len() == 1 { 1 } else { scaled });
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    /// Up to ten values, each with a low estimate of its count, most first.
    pub(super) fn most(&self) -> Vec<(T, u64)> {
        let rows = self.0.frequent_items(ErrorType::NoFalseNegatives);
        let mut most: Vec<(T, u64)> =
            rows.iter().map(|row| (*row.item(), row.lower_bound())).collect();
        most.sort_unstable_by_key(|&(value, count)| (std::cmp::Reverse(count), value));
        most.truncate(LISTED);
        most
    }
}
