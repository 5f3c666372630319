//! The filter as requests see it: a scanned set, the keys announced since, and whether to trust them.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use tokio::sync::Notify;

use super::recent::RecentKeys;
use super::requests::Rebuilds;
use super::set::KeySet;
use crate::clock::{Clock, Moment};
use crate::counters::Counters;
use crate::key::{Digest, HashedKey};
use crate::outcome::PassReason;

/// Admitted keys are kept in generations, so that old ones can be dropped. Each new set starts one.
const MAX_GENERATIONS: usize = 4;
/// The least time between two scans that wrong rejections cause.
const STAND_DOWN_GAP: Duration = Duration::from_secs(300);
/// How far behind a replica that is scanned may be, besides the hold-off.
const SCAN_LAG: Duration = Duration::from_secs(60);

/// Whether a new set has under half the keys of the one before, which is more often a fault than not.
pub(super) fn has_shrunk(before: u64, found: u64) -> bool {
    found < before.div_ceil(2)
}

/// What a filter takes from its keyspace.
pub(crate) struct Environment {
    pub(crate) keyspace: Arc<str>,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) hold_off: Duration,
    pub(crate) has_feed: bool,
    pub(crate) has_confirm: bool,
}

/// How a keyspace learns of keys that are created after its filter's scan. There is no default, since
/// a wrong guess would hide records. With a confirm query, every choice acts as `Confirmed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewKeys {
    /// The keyspace's [confirm query](crate::KeyspaceBuilder::confirm) finds them, whoever wrote
    /// them. The filter is then only a hint, and cannot hide a record.
    Confirmed,
    /// Every writer announces them: it calls [`Keyspace::created`](crate::Keyspace::created), sends
    /// a write for that key through a guard, or appends to the [feed](crate::feed).
    Announced,
    /// It does not. A new key may be answered "not found" until the next rebuild.
    AtRebuild,
}

/// How things stood when a scan began. Its set has every key from before.
pub(super) struct ScanStart {
    pub(super) moment: Moment,
    pub(super) time: SystemTime,
    /// Where the change feed stood.
    pub(super) position: Option<String>,
    /// How often the filter had stood down by then. The set is trusted until that count changes.
    /// `None` for a snapshot that may lack keys, and so is never trusted.
    pub(super) stand_downs: Option<u64>,
}

impl ScanStart {
    pub(super) fn now(clock: Clock, stand_downs: u64) -> Self {
        Self {
            moment: clock.now(),
            time: SystemTime::now(),
            position: None,
            stand_downs: Some(stand_downs),
        }
    }
}

/// A finished set, and what is known of its scan.
pub(super) struct Loaded {
    pub(super) set: Box<dyn KeySet>,
    /// Kept, as a set may be slow to measure.
    pub(super) bytes: u64,
    pub(super) keys: u64,
    /// A few of the keys that the scan found. A snapshot has none.
    pub(super) sample: Vec<Box<[u8]>>,
    pub(super) start: ScanStart,
    pub(super) is_from_snapshot: bool,
}

/// What the report says of past and running rebuilds.
#[derive(Clone, Default)]
pub(super) struct History {
    /// Keys so far in the scan that is running.
    pub(super) progress: Option<Arc<AtomicU64>>,
    /// When it ended, and how long it took.
    pub(super) last_rebuild: Option<(Moment, Duration)>,
    pub(super) rebuild_error: Option<String>,
    pub(super) snapshot_error: Option<String>,
}

/// Admitted keys that a later set will hold.
#[derive(Clone)]
struct ClosedGeneration {
    keys: Arc<RecentKeys>,
    /// When it stopped taking keys.
    closed_at: Moment,
}

/// A set and the admitted keys that go with it. They are swapped together, so they always match.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) loaded: Option<Arc<Loaded>>,
    /// How often the filter has been told that it may lack keys, and when last.
    pub(super) stand_downs: u64,
    pub(super) stood_down_at: Option<SystemTime>,
    /// The generation that takes keys now.
    open: Arc<RecentKeys>,
    closed: Vec<ClosedGeneration>,
    /// Keys that were admitted up to this time may have been dropped.
    dropped_until: Option<Moment>,
}

impl View {
    pub(super) fn trusted(&self) -> Option<&Loaded> {
        self.loaded.as_deref().filter(|loaded| loaded.start.stand_downs == Some(self.stand_downs))
    }

    fn recent(&self) -> impl Iterator<Item = &RecentKeys> {
        self.closed.iter().map(|generation| &*generation.keys).chain([&*self.open])
    }

    pub(super) fn recent_keys(&self) -> u64 {
        self.recent().map(|keys| keys.len() as u64).sum()
    }

    /// Whether every key that was admitted since then is still kept.
    pub(super) fn keeps_keys_since(&self, since: Moment) -> bool {
        self.dropped_until.is_none_or(|dropped_until| dropped_until < since)
    }

    fn drop_generations_closed_before(&mut self, before: Moment) {
        for dropped in self.closed.extract_if(.., |generation| generation.closed_at < before) {
            self.dropped_until = self.dropped_until.max(Some(dropped.closed_at));
        }
    }

    /// Starts a new generation, unless the open one is empty or there are too many.
    fn close_generation(&mut self, now: Moment) {
        if self.open.len() > 0 && self.closed.len() + 1 < MAX_GENERATIONS {
            self.closed.push(ClosedGeneration { keys: mem::take(&mut self.open), closed_at: now });
        }
    }
}

pub(crate) struct FilterState {
    pub(crate) rebuilds: Rebuilds,
    /// Notified when the filter may have become ready.
    pub(crate) readied: Notify,
    pub(crate) new_keys: NewKeys,
    pub(super) env: Environment,
    pub(super) stood_down: Notify,
    pub(super) history: Mutex<History>,
    pub(super) view: ArcSwap<View>,
    pub(super) max_age: Duration,
    pub(super) min_keys: u64,
    /// The earliest time at which a wrong rejection may cause another stand-down.
    pub(super) next_stand_down: AtomicU64,
    /// The user has called `accept_snapshot` since a snapshot was last refused for having shrunk.
    pub(super) is_snapshot_accepted: AtomicBool,
}

impl FilterState {
    pub(crate) fn scan_lag(&self) -> Duration {
        SCAN_LAG.saturating_add(self.env.hold_off)
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// A few keys that existed when the filter was scanned.
    pub(crate) fn sample(&self) -> Vec<Box<[u8]>> {
        match &self.view.load().loaded {
            Some(loaded) => loaded.sample.clone(),
            None => Vec::new(),
        }
    }

    fn usable<'v>(&self, view: &'v View, now: Moment) -> Result<&'v Loaded, PassReason> {
        match view.trusted() {
            Some(loaded) if now < loaded.start.moment.plus(self.max_age) => Ok(loaded),
            Some(_) => Err(PassReason::TooOld),
            None if view.loaded.is_some() => Err(PassReason::StoodDown),
            None => Err(PassReason::NotLoaded),
        }
    }

    /// When the loaded filter becomes too old, if it is trusted.
    pub(super) fn expires(&self) -> Option<Moment> {
        Some(self.view.load().trusted()?.start.moment.plus(self.max_age))
    }

    pub(crate) fn readiness(&self, now: Moment) -> Result<(), PassReason> {
        self.usable(&self.view.load(), now).map(drop)
    }

    /// `Ok(true)` if the key was not scanned and has not been admitted since.
    #[inline]
    pub(crate) fn lacks(&self, key: HashedKey<'_>, now: Moment) -> Result<bool, PassReason> {
        let view = self.view.load();
        let is_scanned = self.usable(&view, now)?.set.contains(key.bytes);
        Ok(!is_scanned && !view.recent().any(|keys| keys.contains(key.digest)))
    }

    /// Keeps a key beside the set. A generation that closes meanwhile is still read, so this needs
    /// no lock.
    pub(crate) fn admit(&self, key: Digest) {
        self.view.load().open.insert(key);
    }

    pub(crate) fn accept_snapshot(&self) {
        self.is_snapshot_accepted.store(true, SeqCst);
    }

    /// Stops rejecting until a scan that begins after this has finished.
    pub(crate) fn stand_down(&self) {
        let stood_down_at = Some(SystemTime::now());
        self.view.rcu(|view| View {
            stand_downs: view.stand_downs + 1,
            stood_down_at,
            ..View::clone(view)
        });
        self.stood_down.notify_one();
    }

    /// The inner service found a key that the filter lacked, and that nobody announced.
    pub(crate) fn note_unannounced(&self, shown_key: Option<String>) {
        let now = self.env.clock.now();
        if now.0 >= self.next_stand_down.load(Relaxed) {
            self.next_stand_down.store(now.plus(STAND_DOWN_GAP).0, Relaxed);
            self.stand_down();
            tracing::warn!(
                key = shown_key,
                "the filter lacked a key that exists, and stands down until it is rebuilt; some writer \
                 does not call `created`, or the scan leaves keys out; a confirm query needs neither"
            );
        }
    }

    /// Swaps a set in and returns the view before, which may be slow to drop.
    ///
    /// A scan may read a lagging replica, and the outgoing set may be put back. So a generation is
    /// dropped only if it closed `scan_lag` before the scans of both sets, which then hold its keys.
    pub(super) fn install(&self, loaded: Loaded) -> Arc<View> {
        let loaded: Arc<Loaded> = Arc::new(loaded);
        let now: Moment = self.env.clock.now();
        let outgoing: Arc<View> = self.view.rcu(|old| {
            let mut view: View = View::clone(old);
            if let Some(outgoing) = view.loaded.replace(loaded.clone()) {
                let earlier_scan: Moment = outgoing.start.moment.min(loaded.start.moment);
                view.drop_generations_closed_before(earlier_scan.minus(self.scan_lag()));
            }
            view.close_generation(now);
            view
        });
        self.readied.notify_waiters();
        outgoing
    }
}
