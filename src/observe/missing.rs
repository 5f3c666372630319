//! Which keys are missing, how often they repeat and who asks for them, in fixed memory.

use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use hyperloglockless::HyperLogLog;

use super::advice::Advice;
use super::repeats::{Lowest, Repeats};
use super::top::{Sample, Top};
use crate::caller::Caller;
use crate::clock::Moment;
use crate::label::Label;
use crate::lifetime::Lifetime;
use crate::sync::{Striped, lock};

/// Figures cover this period and the last. One ends when it has this many misses and has lasted as
/// long as a negative entry can.
const PERIOD_MISSES: u64 = 1000;
const PERIOD_MEMORY: Duration = Duration::from_secs(600);

/// 4 KiB, with a standard error of 1.6%. It is fed hashes, so its own seed is not used.
fn distinct_sketch() -> HyperLogLog {
    HyperLogLog::seeded(12, 0)
}

/// Where a miss came from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sender {
    pub(crate) caller: Option<Caller>,
    pub(crate) route: Option<Label>,
}

/// One thread's misses since they were last collected. Taking one never allocates.
pub(super) struct Misses {
    distinct: HyperLogLog,
    lowest: Lowest,
    keys: Sample<Label>,
    pub(super) senders: Sample<Sender>,
}

impl Default for Misses {
    fn default() -> Self {
        Self {
            distinct: distinct_sketch(),
            lowest: Lowest::default(),
            keys: Sample::default(),
            senders: Sample::default(),
        }
    }
}

impl Misses {
    #[inline]
    pub(super) fn note_key(&mut self, key: Option<&[u8]>, hash: u64) {
        self.distinct.insert_hash(hash);
        self.lowest.insert(hash);
        self.keys.offer(|| Label::new(key.unwrap_or(b"(secret)")));
    }
}

struct Period {
    misses: u64,
    /// The lookups that a negative cache would still have let through.
    first_misses: f64,
    distinct: HyperLogLog,
    keys: Top<Label>,
    callers: Top<Caller>,
    routes: Top<Label>,
}

impl Default for Period {
    fn default() -> Self {
        let (keys, callers, routes) = Default::default();
        Self { misses: 0, first_misses: 0.0, distinct: distinct_sketch(), keys, callers, routes }
    }
}

fn merge(into: &mut HyperLogLog, from: &HyperLogLog) {
    into.union(from).expect("all sketches have one precision");
}

impl Period {
    fn absorb(&mut self, Misses { distinct, lowest, keys, senders }: Misses) -> Lowest {
        self.misses += keys.offered();
        merge(&mut self.distinct, &distinct);
        self.keys.absorb(&keys, |&key| Some(key));
        self.callers.absorb(&senders, |sender| sender.caller);
        self.routes.absorb(&senders, |sender| sender.route);
        lowest
    }
}

pub(crate) struct Missing {
    lifetime: Duration,
    collected: Moment,
    repeats: Repeats,
    period: Period,
    period_began: Moment,
    last_period: Option<(Period, Moment)>,
}

impl Missing {
    /// `lifetime` is that of a negative entry.
    pub(crate) fn new(lifetime: Lifetime, now: Moment) -> Self {
        Self {
            lifetime: lifetime.longest(),
            collected: now,
            repeats: Repeats::new(lifetime, now),
            period: Period::default(),
            period_began: now,
            last_period: None,
        }
    }

    pub(super) fn collect(&mut self, threads: &Striped<Mutex<Misses>>, now: Moment) {
        let since = mem::replace(&mut self.collected, now);
        if self.period.misses == 0 {
            self.period_began = since;
        }
        let take = |misses| {
            let empty = Misses::default();
            mem::replace(&mut *lock(misses), empty)
        };
        let taken = threads.iter().filter(|misses| lock(misses).senders.offered() > 0).map(take);
        let samples: Vec<_> = taken.map(|misses| self.period.absorb(misses)).collect();
        if !samples.is_empty() {
            // Dated by the last collection, which is right even if the clock has jumped since.
            self.period.first_misses += self.repeats.first_misses(&samples, since);
        }
        if self.period.misses >= PERIOD_MISSES && now.since(self.period_began) >= self.lifetime {
            self.last_period = Some((mem::take(&mut self.period), now));
        }
        self.last_period.take_if(|(_, ended)| now.since(*ended) > PERIOD_MEMORY.max(self.lifetime));
    }

    /// `advise` gets the number of lookups and the share of repeats.
    pub(super) fn report(&self, advise: impl FnOnce(u64, f64) -> Advice) -> MissingKeys {
        let mut all = Period::default();
        for period in self.last_period.iter().map(|(period, _)| period).chain([&self.period]) {
            all.misses += period.misses;
            all.first_misses += period.first_misses;
            merge(&mut all.distinct, &period.distinct);
            all.keys.merge(&period.keys);
            all.callers.merge(&period.callers);
            all.routes.merge(&period.routes);
        }
        let source = |(name, misses)| MissSource { name, misses };
        let repeats = (all.misses as f64 - all.first_misses).max(0.0);
        let repeat_share = repeats / all.misses.max(1) as f64;
        MissingKeys {
            lookups: all.misses,
            distinct: (all.distinct.raw_count().round() as u64).min(all.misses),
            repeat_share,
            top: all.keys.most().map(|(key, lookups)| MissingKey { key, lookups }).collect(),
            callers: all.callers.most().map(source).collect(),
            routes: all.routes.most().map(source).collect(),
            advice: advise(all.misses, repeat_share),
        }
    }
}

/// The recent lookups of missing keys, whoever answered them.
///
/// In a flood the figures cover the last one to two minutes, or one to two times `negative_ttl` if that
/// is set. With few misses they go back far enough to cover a thousand.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissingKeys {
    /// How many lookups the figures cover.
    pub lookups: u64,
    /// An estimate of the distinct keys among them.
    pub distinct: u64,
    /// An estimate of the share that a negative cache would answer, if all callers shared answers.
    pub repeat_share: f64,
    /// Up to ten of the most requested, most first.
    pub top: Vec<MissingKey>,
    /// Up to ten of the [callers](crate::Caller) with the most misses and refusals, most first.
    pub callers: Vec<MissSource>,
    /// Up to ten of the routes with the most misses and refusals, most first. That is the axum route
    /// or gRPC method, and otherwise the first segment of the path.
    pub routes: Vec<MissSource>,
    /// The leading reason why they reach storage, and its remedy.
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

/// A caller or a route with many misses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MissSource {
    /// Its first 64 bytes, with all but printable ASCII escaped.
    pub name: String,
    /// An estimate of its requests that were for missing keys, or were refused.
    pub misses: u64,
}
