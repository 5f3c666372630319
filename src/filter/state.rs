//! The filter as requests see it: a scanned set, the keys announced since, and whether to trust them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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

const MAX_GENERATIONS: usize = 4;
/// The least time between two scans that wrong rejections cause.
const STAND_DOWN_GAP: Duration = Duration::from_secs(300);
/// How far behind a replica that is scanned may be, besides the hold-off.
const SCAN_LAG: Duration = Duration::from_secs(60);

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
    /// The stand-downs that the set ends. `None` if it may lack keys in any case.
    pub(super) stand_downs: Option<u64>,
}

impl ScanStart {
    pub(super) fn now(clock: Clock, stand_downs: u64) -> Self {
        let (moment, time) = (clock.now(), SystemTime::now());
        Self { moment, time, position: None, stand_downs: Some(stand_downs) }
    }
}

pub(super) struct Loaded {
    pub(super) set: Box<dyn KeySet>,
    /// Kept, as a set may be slow to measure.
    pub(super) bytes: u64,
    pub(super) keys: u64,
    /// A few of the keys that the scan found. A snapshot has none.
    pub(super) sample: Vec<Box<[u8]>>,
    pub(super) start: ScanStart,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// Keys so far in the scan that is running.
    pub(super) progress: Option<Arc<AtomicU64>>,
    /// When it ended, and how long it took.
    pub(super) last_rebuild: Option<(Moment, Duration)>,
    pub(super) rebuild_error: Option<String>,
    pub(super) snapshot_error: Option<String>,
}

/// One load gives a request a set and the recent keys that go with it.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) loaded: Option<Arc<Loaded>>,
    /// How often the filter has been told that it may lack keys, and when last.
    pub(super) stand_downs: u64,
    pub(super) stood_down_at: Option<SystemTime>,
    open: Arc<RecentKeys>,
    /// Earlier generations of recent keys, with the time at which each stopped taking keys.
    closed: Vec<(Arc<RecentKeys>, Moment)>,
}

impl View {
    pub(super) fn trusted(&self) -> Option<&Loaded> {
        self.loaded.as_deref().filter(|loaded| loaded.start.stand_downs == Some(self.stand_downs))
    }

    fn recent(&self) -> impl Iterator<Item = &RecentKeys> {
        self.closed.iter().map(|(keys, _)| &**keys).chain([&*self.open])
    }

    pub(super) fn recent_keys(&self) -> u64 {
        self.recent().map(|keys| keys.len() as u64).sum()
    }
}

pub(crate) struct FilterState {
    pub(crate) rebuilds: Rebuilds,
    /// Rung when the filter may have become ready.
    pub(crate) readied: Notify,
    pub(crate) new_keys: NewKeys,
    pub(super) env: Environment,
    pub(super) stood_down: Notify,
    pub(super) history: Mutex<History>,
    pub(super) view: ArcSwap<View>,
    pub(super) max_age: Duration,
    pub(super) next_stand_down: AtomicU64,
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
        self.view.load().loaded.as_ref().map_or(Vec::new(), |loaded| loaded.sample.clone())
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

    /// A generation that closes meanwhile is still consulted, so this needs no lock.
    pub(crate) fn admit(&self, key: Digest) {
        self.view.load().open.insert(key);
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
    /// A scan may read a lagging replica. So a generation of recent keys goes only when it closed
    /// `scan_lag` before the scan of the outgoing set: both sets have then had the time to see it.
    pub(super) fn install(&self, loaded: Loaded) -> Arc<View> {
        let (loaded, lag, now) = (Arc::new(loaded), self.scan_lag(), self.env.clock.now());
        let outgoing = self.view.rcu(|old| {
            let mut view = View::clone(old);
            if let Some(outgoing) = view.loaded.replace(loaded.clone()) {
                let seen_by_both = outgoing.start.moment.min(loaded.start.moment).minus(lag);
                view.closed.retain(|&(_, closed_at)| closed_at >= seen_by_both);
            }
            if view.open.len() > 0 && view.closed.len() + 1 < MAX_GENERATIONS {
                view.closed.push((std::mem::take(&mut view.open), now));
            }
            view
        });
        self.readied.notify_waiters();
        outgoing
    }
}
