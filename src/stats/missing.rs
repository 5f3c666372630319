//! Which keys are missing and how often they repeat, in fixed memory.

use std::fmt;
use std::mem;
use std::time::Duration;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use hyperloglockless::HyperLogLog;

use super::Stats;
use super::counts::share;
use crate::clock::Moment;
use crate::sync::lock;

const SAMPLE: usize = 256;
const SHOWN_BYTES: usize = 64;
const TOP_KEYS: usize = 10;
/// Figures are given for the recent periods that together hold at least this many misses.
const ERA_MISSES: u64 = 1000;
const ERA_MEMORY: Duration = Duration::from_secs(600);
const MIN_MISSES_FOR_ADVICE: u64 = 50;

/// 4 KiB, with a standard error of 1.6%. It is fed hashes, so its own seed is not used.
fn distinct_sketch() -> HyperLogLog {
    HyperLogLog::seeded(12, 0)
}

/// The start of a key, which is all that a report shows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Clipped {
    len: usize,
    bytes: [u8; SHOWN_BYTES],
}

impl Clipped {
    fn new(key: &[u8]) -> Self {
        let (mut bytes, shown) = ([0; SHOWN_BYTES], key.len().min(SHOWN_BYTES));
        bytes[..shown].copy_from_slice(&key[..shown]);
        Self { len: key.len(), bytes }
    }
}

impl fmt::Display for Clipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = if self.len > SHOWN_BYTES { "..." } else { "" };
        write!(f, "{}{cut}", self.bytes[..self.len.min(SHOWN_BYTES)].escape_ascii())
    }
}

/// A key as logs and reports show it.
pub(crate) fn shown(key: &[u8]) -> String {
    Clipped::new(key).to_string()
}

/// One thread's misses since they were last collected. Taking one never allocates.
pub(super) struct Intake {
    seen: u64,
    distinct: HyperLogLog,
    sample: Vec<Clipped>,
}

impl Default for Intake {
    fn default() -> Self {
        Self { seen: 0, distinct: distinct_sketch(), sample: Vec::with_capacity(SAMPLE) }
    }
}

impl Intake {
    #[inline]
    pub(super) fn note(&mut self, key: &[u8], hash: u64) {
        self.seen += 1;
        self.distinct.insert_hash(hash);
        if self.sample.len() < SAMPLE {
            self.sample.push(Clipped::new(key));
        } else if let Some(slot) = self.sample.get_mut(fastrand::u64(..self.seen) as usize) {
            *slot = Clipped::new(key);
        }
    }
}

struct Era {
    misses: u64,
    /// The lookups that a negative cache would still have let through: one a key in each period.
    first_misses: u64,
    distinct: HyperLogLog,
    top: FrequentItemsSketch<Clipped>,
}

impl Default for Era {
    fn default() -> Self {
        let top = FrequentItemsSketch::new(512).expect("512 is a power of two");
        Self { misses: 0, first_misses: 0, distinct: distinct_sketch(), top }
    }
}

fn merge(into: &mut HyperLogLog, from: &HyperLogLog) {
    into.union(from).expect("all sketches have one precision");
}

/// Misses are grouped in periods as long as a negative entry lives.
pub(crate) struct Missing {
    period: Duration,
    period_began: Moment,
    period_misses: u64,
    period_distinct: HyperLogLog,
    era: Era,
    last_era: Option<(Era, Moment)>,
}

impl Missing {
    pub(crate) fn new(period: Duration, now: Moment) -> Self {
        let period_distinct = distinct_sketch();
        Self {
            period,
            period_began: now,
            period_misses: 0,
            period_distinct,
            era: Era::default(),
            last_era: None,
        }
    }

    pub(crate) fn collect(&mut self, stats: &Stats, now: Moment) {
        for intake in stats.intakes().filter(|intake| lock(intake).seen > 0) {
            let empty = Intake::default();
            let intake = mem::replace(&mut *lock(intake), empty);
            self.absorb(intake);
        }
        if self.period_misses == 0 {
            self.period_began = now;
        } else if now.since(self.period_began) >= self.period {
            self.era.first_misses += self.period_first_misses();
            (self.period_began, self.period_misses, self.period_distinct) =
                (now, 0, distinct_sketch());
            if self.era.misses >= ERA_MISSES {
                self.last_era = Some((mem::take(&mut self.era), now));
            }
        }
        self.last_era.take_if(|(_, ended)| now.since(*ended) > ERA_MEMORY.max(self.period));
    }

    fn absorb(&mut self, Intake { seen, distinct, mut sample }: Intake) {
        self.period_misses += seen;
        self.era.misses += seen;
        merge(&mut self.period_distinct, &distinct);
        merge(&mut self.era.distinct, &distinct);
        let sampled = sample.len() as u64;
        sample.sort_unstable();
        for same in sample.chunk_by(PartialEq::eq) {
            // A key that is in a sample once may have been seen just that once.
            let weight = if same.len() == 1 { 1 } else { same.len() as u64 * seen / sampled };
            self.era.top.update_with_weight(same[0].clone(), weight);
        }
    }

    fn period_first_misses(&self) -> u64 {
        (self.period_distinct.raw_count().round() as u64).min(self.period_misses)
    }

    pub(crate) fn report(&self) -> MissingKeys {
        let mut all = Era { first_misses: self.period_first_misses(), ..Era::default() };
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
        let repeat_share = share(all.misses - all.first_misses, all.misses);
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
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKeys {
    /// How many lookups the figures cover.
    pub lookups: u64,
    /// An estimate of the distinct keys among them.
    pub distinct: u64,
    /// An estimate of the share that repeated a key within a negative entry's lifetime.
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

/// Which layer would keep the missing keys off storage. `Display` gives a sentence.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "remedy", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Advice {
    /// Under 50 lookups of missing keys.
    TooFewMisses,
    /// At least half of the lookups repeat a key.
    NegativeCache {
        /// The share that a negative cache would absorb.
        absorbs: f64,
    },
    /// Most lookups are for keys not seen lately.
    Filter {
        /// The share that a negative cache would absorb.
        negative_cache_absorbs: f64,
    },
}

impl Advice {
    fn new(misses: u64, repeat_share: f64) -> Self {
        if misses < MIN_MISSES_FOR_ADVICE {
            Self::TooFewMisses
        } else if repeat_share >= 0.5 {
            Self::NegativeCache { absorbs: repeat_share }
        } else {
            Self::Filter { negative_cache_absorbs: repeat_share }
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFewMisses => f.write_str("too few lookups of missing keys to advise"),
            Self::NegativeCache { absorbs } => write!(
                f,
                "missing keys repeat, so a negative cache would absorb about {:.0}% of their lookups",
                absorbs * 100.0
            ),
            Self::Filter { negative_cache_absorbs } => write!(
                f,
                "most missing keys do not repeat, so a filter is needed; a negative cache would absorb only about {:.0}% of their lookups",
                negative_cache_absorbs * 100.0
            ),
        }
    }
}
