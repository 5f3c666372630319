//! Which keys are missing and how often they repeat, in fixed memory.

use std::fmt;
use std::mem;
use std::time::Duration;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use hyperloglockless::HyperLogLog;

use super::Stats;
pub use super::advice::Advice;
use super::repeats::{Lowest, Repeats};
use crate::clock::Moment;
use crate::sync::lock;

const SAMPLE: usize = 256;
const SHOWN_BYTES: usize = 64;
const TOP_KEYS: usize = 10;
/// Figures cover this era and the last. One ends when it has this many misses and has lasted as
/// long as a negative entry does.
const ERA_MISSES: u64 = 1000;
const ERA_MEMORY: Duration = Duration::from_secs(600);

/// 4 KiB, with a standard error of 1.6%. It is fed hashes, so its own seed is not used.
fn distinct_sketch() -> HyperLogLog {
    HyperLogLog::seeded(12, 0)
}

/// The start of a key, which is all that a report shows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Clipped {
    bytes: [u8; SHOWN_BYTES],
    len: u8,
    /// The hash of a key that was cut, so that long keys which start alike stay apart.
    cut: Option<u64>,
}

impl Clipped {
    fn new(key: &[u8], hash: u64) -> Self {
        let (mut bytes, len) = ([0; SHOWN_BYTES], key.len().min(SHOWN_BYTES));
        bytes[..len].copy_from_slice(&key[..len]);
        Self { bytes, len: len as u8, cut: (key.len() > len).then_some(hash) }
    }
}

impl fmt::Display for Clipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = if self.cut.is_some() { "..." } else { "" };
        write!(f, "{}{cut}", self.bytes[..self.len.into()].escape_ascii())
    }
}

/// A key as logs and reports show it.
pub(crate) fn shown(key: &[u8]) -> String {
    Clipped::new(key, 0).to_string()
}

/// One thread's misses since they were last collected. Taking one never allocates.
pub(super) struct Intake {
    seen: u64,
    distinct: HyperLogLog,
    lowest: Lowest,
    sample: Vec<Clipped>,
}

impl Default for Intake {
    fn default() -> Self {
        Self {
            seen: 0,
            distinct: distinct_sketch(),
            lowest: Lowest::default(),
            sample: Vec::with_capacity(SAMPLE),
        }
    }
}

impl Intake {
    #[inline]
    pub(super) fn note(&mut self, key: &[u8], hash: u64) {
        self.seen += 1;
        self.distinct.insert_hash(hash);
        self.lowest.insert(hash);
        if self.sample.len() < SAMPLE {
            self.sample.push(Clipped::new(key, hash));
        } else if let Some(slot) = self.sample.get_mut(fastrand::u64(..self.seen) as usize) {
            *slot = Clipped::new(key, hash);
        }
    }
}

struct Era {
    misses: u64,
    /// The lookups that a negative cache would still have let through.
    first_misses: f64,
    distinct: HyperLogLog,
    top: FrequentItemsSketch<Clipped>,
}

impl Default for Era {
    fn default() -> Self {
        let top = FrequentItemsSketch::new(512).expect("512 is a power of two");
        Self { misses: 0, first_misses: 0.0, distinct: distinct_sketch(), top }
    }
}

fn merge(into: &mut HyperLogLog, from: &HyperLogLog) {
    into.union(from).expect("all sketches have one precision");
}

impl Era {
    fn absorb(&mut self, Intake { seen, distinct, lowest, mut sample }: Intake) -> Lowest {
        self.misses += seen;
        merge(&mut self.distinct, &distinct);
        let sampled = sample.len() as u64;
        sample.sort_unstable();
        for same in sample.chunk_by(PartialEq::eq) {
            // A key that is in a sample once may have been seen just that once.
            let weight = if same.len() == 1 { 1 } else { same.len() as u64 * seen / sampled };
            self.top.update_with_weight(same[0].clone(), weight);
        }
        lowest
    }
}

pub(crate) struct Missing {
    lifetime: Duration,
    collected: Moment,
    repeats: Repeats,
    era: Era,
    era_began: Moment,
    last_era: Option<(Era, Moment)>,
}

impl Missing {
    /// `lifetime` is that of a negative entry.
    pub(crate) fn new(lifetime: Duration, now: Moment) -> Self {
        Self {
            lifetime,
            collected: now,
            repeats: Repeats::new(lifetime, now),
            era: Era::default(),
            era_began: now,
            last_era: None,
        }
    }

    pub(crate) fn collect(&mut self, stats: &Stats, now: Moment) {
        let since = mem::replace(&mut self.collected, now);
        if self.era.misses == 0 {
            self.era_began = since;
        }
        let take = |intake| {
            let empty = Intake::default();
            mem::replace(&mut *lock(intake), empty)
        };
        let intakes = stats.intakes().filter(|intake| lock(intake).seen > 0).map(take);
        let samples: Vec<_> = intakes.map(|intake| self.era.absorb(intake)).collect();
        if !samples.is_empty() {
            // Dated by the last collection, which is right even if the clock has jumped since.
            self.era.first_misses += self.repeats.first_misses(&samples, since);
        }
        if self.era.misses >= ERA_MISSES && now.since(self.era_began) >= self.lifetime {
            self.last_era = Some((mem::take(&mut self.era), now));
        }
        self.last_era.take_if(|(_, ended)| now.since(*ended) > ERA_MEMORY.max(self.lifetime));
    }

    pub(crate) fn report(&self) -> MissingKeys {
        let mut all = Era::default();
        for era in self.last_era.iter().map(|(era, _)| era).chain([&self.era]) {
            all.misses += era.misses;
            all.first_misses += era.first_misses;
            merge(&mut all.distinct, &era.distinct);
            all.top.merge(&era.top);
        }
        let mut top = all.top.frequent_items(ErrorType::NoFalseNegatives);
        top.sort_by(|a, b| b.lower_bound().cmp(&a.lower_bound()).then(a.item().cmp(b.item())));
        let top = top
            .iter()
            .take(TOP_KEYS)
            .map(|row| MissingKey { key: row.item().to_string(), lookups: row.lower_bound() });
        let repeats = (all.misses as f64 - all.first_misses).max(0.0);
        let repeat_share = repeats / all.misses.max(1) as f64;
        MissingKeys {
            lookups: all.misses,
            distinct: (all.distinct.raw_count().round() as u64).min(all.misses),
            repeat_share,
            top: top.collect(),
            advice: Advice::new(all.misses, repeat_share),
        }
    }
}

/// The recent lookups of missing keys, whoever answered them.
///
/// In a flood the figures cover one or two lifetimes of a negative entry. With few misses they go
/// back as far as it takes to cover a thousand.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKeys {
    /// How many lookups the figures cover.
    pub lookups: u64,
    /// An estimate of the distinct keys among them.
    pub distinct: u64,
    /// An estimate of the share that a negative cache would answer, if all callers shared entries.
    pub repeat_share: f64,
    /// Up to ten of the most requested, most first.
    pub top: Vec<MissingKey>,
    /// The remedy that fits.
    pub advice: Advice,
}

/// A missing key that is asked for often.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKey {
    /// Its first 64 bytes, with all but printable ASCII escaped.
    pub key: String,
    /// An estimate of its lookups.
    pub lookups: u64,
}
