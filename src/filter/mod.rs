//! The filter as requests see it: a scanned set, the keys announced since, and whether to trust them.

#[cfg(feature = "roaring")]
pub(crate) mod bitmap;
pub(crate) mod bloom;
mod checks;
pub(crate) mod config;
pub(crate) mod increasing;
mod recent;
pub(crate) mod scan;
pub(crate) mod schedule;
pub(crate) mod set;
pub(crate) mod snapshot;
pub(crate) mod source;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use futures::stream::BoxStream;

use self::checks::Checks;
use self::increasing::{Sequence, complete_up_to};
use self::recent::RecentKeys;
use self::scan::Build;
use self::schedule::Schedule;
use self::set::{KeySet, SetKind};
use self::snapshot::{Provenance, SnapshotFile};
use self::source::{Batch, Scan};
use crate::clock::Moment;
use crate::error::RebuildError;
use crate::key::{Digest, parse_integer};
use crate::outcome::{Mode, PassReason};

const MAX_GENERATIONS: usize = 4;

/// What the background task needs to keep a filter current.
pub(crate) struct Plan {
    pub(crate) scan: Option<Scan>,
    pub(crate) schedule: Schedule,
    pub(crate) ticks: Option<BoxStream<'static, ()>>,
    pub(crate) expected_keys: Option<u64>,
    pub(crate) stall_timeout: Duration,
    pub(crate) snapshot: Option<SnapshotFile>,
}

pub(crate) enum Arrivals {
    Announced,
    Increasing(Sequence),
    AtRebuild,
}

pub(crate) struct Loaded {
    pub(crate) set: Box<dyn KeySet>,
    pub(crate) bytes: u64,
    pub(crate) provenance: Provenance,
    pub(crate) scan_started: Moment,
    /// The doubts that it answers: those raised before its scan began.
    pub(crate) doubts: Option<u64>,
}

impl Loaded {
    /// Measures the set, which may be slow.
    pub(crate) fn new(
        set: Box<dyn KeySet>,
        provenance: Provenance,
        scan_started: Moment,
        doubts: Option<u64>,
    ) -> Self {
        Self { bytes: set.bytes(), set, provenance, scan_started, doubts }
    }
}

/// One load gives a request a set and the recent keys that go with it.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) loaded: Option<Arc<Loaded>>,
    /// How often the filter has been told that it may lack keys, and when last.
    pub(crate) doubts: u64,
    pub(crate) doubted_at: Option<SystemTime>,
    open: Arc<RecentKeys>,
    /// Earlier generations of recent keys, with the time at which each stopped taking keys.
    closed: Vec<(Arc<RecentKeys>, Moment)>,
}

impl View {
    pub(crate) fn trusted(&self) -> Option<&Loaded> {
        self.loaded.as_deref().filter(|loaded| loaded.doubts == Some(self.doubts))
    }

    fn recent(&self) -> impl Iterator<Item = &RecentKeys> {
        self.closed.iter().map(|(keys, _)| &**keys).chain([&*self.open])
    }

    pub(crate) fn recent_keys(&self) -> u64 {
        self.recent().map(|keys| keys.len() as u64).sum()
    }
}

pub(crate) struct FilterState {
    pub(crate) arrivals: Arrivals,
    pub(crate) checks: Checks,
    kind: Arc<dyn SetKind>,
    view: ArcSwap<View>,
    max_age: Duration,
    mode: AtomicUsize,
}

impl FilterState {
    fn new(
        kind: Arc<dyn SetKind>,
        arrivals: Arrivals,
        max_age: Duration,
        mode: Mode,
        check_one_in: u64,
    ) -> Self {
        let (checks, mode) = (Checks::new(check_one_in), AtomicUsize::new(mode as usize));
        Self { arrivals, checks, kind, view: ArcSwap::default(), max_age, mode }
    }

    fn load_fixed(&self, keys: &Batch, now: Moment) -> Result<(), RebuildError> {
        let scanned = self.start_build(Some(keys.keys().len() as u64))()?.finish_with(keys)?;
        let highest = self.sequence().map(|_| complete_up_to(scanned.highest));
        let provenance = Provenance {
            scan_started: SystemTime::now(),
            keys: scanned.keys,
            highest,
            position: None,
        };
        let loaded = Loaded::new(scanned.set, provenance, now, Some(0));
        self.install(Arc::new(loaded), Duration::ZERO, now);
        Ok(())
    }

    /// Returns the work to do, as a set may be slow to start.
    pub(crate) fn start_build(
        &self,
        expected: Option<u64>,
    ) -> impl FnOnce() -> Result<Build, RebuildError> + use<> {
        let (kind, track_highest) = (self.kind.clone(), self.sequence().is_some());
        move || Build::new(&*kind, expected, track_highest)
    }

    pub(crate) fn sequence(&self) -> Option<&Sequence> {
        if let Arrivals::Increasing(sequence) = &self.arrivals { Some(sequence) } else { None }
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        Mode::ALL[self.mode.load(Relaxed)]
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as usize, Relaxed);
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    fn usable<'v>(&self, view: &'v View, now: Moment) -> Result<&'v Loaded, PassReason> {
        match view.trusted() {
            Some(loaded) if now < loaded.scan_started.plus(self.max_age) => Ok(loaded),
            Some(_) => Err(PassReason::TooOld),
            None if view.loaded.is_some() => Err(PassReason::StoodDown),
            None => Err(PassReason::NotLoaded),
        }
    }

    /// When the loaded filter becomes too old, if it is trusted.
    pub(crate) fn expires(&self) -> Option<Moment> {
        Some(self.view.load().trusted()?.scan_started.plus(self.max_age))
    }

    pub(crate) fn readiness(&self, now: Moment) -> Result<(), PassReason> {
        self.usable(&self.view.load(), now)?;
        let stale = self.sequence().is_some_and(|sequence| sequence.live_range(now).is_none());
        if stale { Err(PassReason::HighestIdStale) } else { Ok(()) }
    }

    /// `Ok(true)` if the key is certainly absent.
    #[inline]
    pub(crate) fn lacks(
        &self,
        key: &[u8],
        digest: Digest,
        now: Moment,
    ) -> Result<bool, PassReason> {
        let view = self.view.load();
        let loaded = self.usable(&view, now)?;
        if loaded.set.contains(key) {
            return Ok(false);
        }
        if let Some(sequence) = self.sequence() {
            let id: i128 = parse_integer(key).ok_or(PassReason::KeyUnreadable)?;
            if loaded.provenance.highest.is_none_or(|scanned| id >= sequence.floor(scanned)) {
                let live = sequence.live_range(now).ok_or(PassReason::HighestIdStale)?;
                if id <= *live.end() {
                    return Err(PassReason::NewIdRange);
                }
            }
        }

        Ok(!view.recent().any(|keys| keys.contains(digest)))
    }

    /// Whether a row with this key may appear unannounced, so that its absence must not be stored.
    #[inline]
    pub(crate) fn may_appear(&self, key: &[u8], now: Moment) -> bool {
        let Some(sequence) = self.sequence() else { return false };
        let scanned = self.view.load().loaded.as_ref().and_then(|loaded| loaded.provenance.highest);
        let floor = match scanned {
            Some(scanned) => Some(sequence.floor(scanned)),
            None => sequence.live_range(now).map(|live| *live.start()),
        };
        floor.zip(parse_integer::<i128>(key)).is_none_or(|(floor, id)| id >= floor)
    }

    /// A generation that closes meanwhile is still consulted, so this needs no lock.
    pub(crate) fn admit(&self, key: Digest) {
        self.view.load().open.insert(key);
    }

    /// Stops rejecting until a scan that begins after this has finished.
    pub(crate) fn doubt(&self) {
        let doubted_at = Some(SystemTime::now());
        self.view.rcu(|view| View { doubts: view.doubts + 1, doubted_at, ..View::clone(view) });
    }

    /// Swaps a set in and returns the view before, which may be slow to drop.
    ///
    /// A scan may read a lagging replica. So a generation of recent keys goes only when it closed
    /// `lag` before the scan of the outgoing set: both sets have then had the time to see it.
    pub(crate) fn install(&self, loaded: Arc<Loaded>, lag: Duration, now: Moment) -> Arc<View> {
        self.view.rcu(|old| {
            let mut view = View::clone(old);
            if let Some(outgoing) = view.loaded.replace(loaded.clone()) {
                let seen_by_both = outgoing.scan_started.min(loaded.scan_started).minus(lag);
                view.closed.retain(|&(_, closed_at)| closed_at >= seen_by_both);
            }
            if view.open.len() > 0 && view.closed.len() + 1 < MAX_GENERATIONS {
                view.closed.push((std::mem::take(&mut view.open), now));
            }
            view
        })
    }
}
