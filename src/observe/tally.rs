//! Which keys are missing and who asks for them, in fixed memory.
//!
//! Each thread notes its misses in [`Misses`]. About once a second they are moved into a [`Tally`].

use hyperloglockless::HyperLogLog;

use super::advice::Advice;
use super::missing::{MissSource, MissingKey, MissingKeys, Sender};
use super::repeats::LowestHashes;
use super::top::{Sample, Top};
use crate::caller::{Caller, CallerId, CallerKind};
use crate::counters::share;
use crate::label::Label;

/// The share of all misses from which a caller is named in the log.
const STANDS_OUT: f64 = 0.1;
/// A caller with this share of the misses, and of the finds too, looks like a proxy.
const NEARLY_ALL: f64 = 0.9;
const MIN_PROXY_FINDS: u64 = 10;

/// 4 KiB, with a standard error of 1.6%. It is fed hashes, so its own seed is not used.
fn distinct_sketch() -> HyperLogLog {
    HyperLogLog::seeded(12, 0)
}

/// One thread's misses since they were last collected. Noting one never allocates.
pub(super) struct Misses {
    lookups: u64,
    distinct: HyperLogLog,
    pub(super) lowest: LowestHashes,
    keys: Sample<Label>,
    pub(super) senders: Sample<Sender>,
}

impl Default for Misses {
    fn default() -> Self {
        Self {
            lookups: 0,
            distinct: distinct_sketch(),
            lowest: LowestHashes::default(),
            keys: Sample::default(),
            senders: Sample::default(),
        }
    }
}

impl Misses {
    /// `key` is `None` if it is a secret. Such a key is counted, and never kept.
    #[inline]
    pub(super) fn note_key(&mut self, key: Option<&[u8]>, hash: u64) {
        self.lookups += 1;
        self.distinct.insert_hash(hash);
        self.lowest.insert(hash);
        if let Some(key) = key {
            self.keys.offer(|| Label::new(key));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TopCaller {
    pub(super) caller: Caller,
    /// Of all misses, refusals and declined requests.
    pub(super) share: f64,
    pub(super) looks_like_proxy: bool,
}

/// The misses of all threads in some stretch of time.
#[derive(Default)]
pub(super) struct Tally {
    /// Misses whose key was read.
    lookups: u64,
    /// An estimate of those that a negative cache would still have let through.
    pub(super) first_misses: f64,
    /// `None` until there is a miss, so that an idle keyspace stays small.
    distinct: Option<HyperLogLog>,
    keys: Top<Label>,
    /// Misses, refusals and declined requests.
    requests: u64,
    callers: Top<Caller>,
    routes: Top<Label>,
    sampled_finds: u64,
    /// The hashes of the callers of those finds.
    finders: Top<u64>,
}

impl Tally {
    pub(super) fn add_misses(&mut self, misses: &Misses) {
        self.lookups += misses.lookups;
        self.add_distinct(&misses.distinct);
        self.keys.add_sample(&misses.keys, |&key| Some(key));
        self.requests += misses.senders.offered();
        self.callers.add_sample(&misses.senders, |sender| sender.caller);
        self.routes.add_sample(&misses.senders, |sender| sender.route);
    }

    pub(super) fn add_find(&mut self, caller_hash: u64) {
        self.sampled_finds += 1;
        self.finders.add(caller_hash);
    }

    fn add_distinct(&mut self, sketch: &HyperLogLog) {
        match &mut self.distinct {
            Some(distinct) => distinct.union(sketch).expect("all sketches have one precision"),
            None => self.distinct = Some(sketch.clone()),
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.lookups += other.lookups;
        self.first_misses += other.first_misses;
        if let Some(distinct) = &other.distinct {
            self.add_distinct(distinct);
        }
        self.keys.merge(&other.keys);
        self.requests += other.requests;
        self.callers.merge(&other.callers);
        self.routes.merge(&other.routes);
        self.sampled_finds += other.sampled_finds;
        self.finders.merge(&other.finders);
    }

    pub(super) fn lookups(&self) -> u64 {
        self.lookups
    }

    pub(super) fn distinct_keys(&self) -> u64 {
        let estimate: f64 = self.distinct.as_ref().map_or(0.0, HyperLogLog::raw_count);
        (estimate.round() as u64).min(self.lookups)
    }

    /// The share of the misses that a negative cache would answer.
    pub(super) fn repeat_share(&self) -> f64 {
        (self.lookups as f64 - self.first_misses).max(0.0) / self.lookups.max(1) as f64
    }

    /// `None` if no caller stands out.
    pub(super) fn top_caller(&self) -> Option<TopCaller> {
        let &(caller, misses) = self.callers.most().first()?;
        let share: f64 = share(misses, self.requests).min(1.0);
        let looks_like_proxy: bool = share >= NEARLY_ALL && self.has_nearly_all_finds(caller.id());
        (share >= STANDS_OUT).then_some(TopCaller { caller, share, looks_like_proxy })
    }

    fn has_nearly_all_finds(&self, caller: CallerId) -> bool {
        // An account is a caller that the application has already told apart from others.
        if caller.kind() == CallerKind::Account || self.sampled_finds < MIN_PROXY_FINDS {
            return false;
        }
        self.finders.most().first().is_some_and(|&(hash, finds)| {
            hash == caller.hash() && share(finds, self.sampled_finds) >= NEARLY_ALL
        })
    }

    pub(super) fn report(&self, declined: u64, advice: Advice) -> MissingKeys {
        let top_caller: Option<TopCaller> = self.top_caller();
        let listed_key =
            |(key, lookups): (Label, u64)| MissingKey { key: key.to_string(), lookups };
        MissingKeys {
            lookups: self.lookups,
            distinct: self.distinct_keys(),
            repeat_share: self.repeat_share(),
            top: self.keys.most().into_iter().map(listed_key).collect(),
            requests: self.requests,
            declined,
            callers: self.callers.most().into_iter().map(MissSource::new).collect(),
            routes: self.routes.most().into_iter().map(MissSource::new).collect(),
            top_caller_stands_out: top_caller.is_some(),
            top_caller_looks_like_proxy: top_caller.is_some_and(|top| top.looks_like_proxy),
            advice,
        }
    }
}
