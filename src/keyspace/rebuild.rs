//! Makes a new set, by a scan or from a snapshot, and decides whether to believe it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::core::Core;
use crate::error::{BoxError, RebuildError, SnapshotError};
use crate::filter::schedule::Schedule;
use crate::filter::snapshot::{Provenance, SnapshotFile};
use crate::filter::source::Scan;
use crate::filter::{Arrivals, FilterState, Loaded, Plan};
use crate::stats::Event;
use crate::sync::lock;

const JOIN_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Builder<'a> {
    core: &'a Core,
    filter: &'a FilterState,
    scan: Option<Scan>,
    schedule: Schedule,
    expected_keys: Option<u64>,
    stall_timeout: Duration,
    snapshot: Option<SnapshotFile>,
    /// The time and length of the snapshot file when it was last judged.
    judged_file: Option<(SystemTime, u64)>,
    /// The count of a scan that was too small to believe.
    suspect_keys: Option<u64>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(core: &'a Core, filter: &'a FilterState, plan: Plan) -> Self {
        let Plan { scan, schedule, expected_keys, stall_timeout, snapshot, .. } = plan;
        Self {
            core,
            filter,
            scan,
            schedule,
            expected_keys,
            stall_timeout,
            snapshot,
            judged_file: None,
            suspect_keys: None,
        }
    }

    pub(super) fn can_scan(&self) -> bool {
        self.scan.is_some()
    }

    pub(super) fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub(super) async fn rebuild(&mut self) -> Result<(), RebuildError> {
        let core = self.core;
        let before = self.filter.view().loaded.as_ref().map(|loaded| loaded.provenance.keys);
        let scan = self.scan(before);
        let loaded = match &core.peers {
            Some(peers) => peers.with_turn(scan).await,
            None => scan.await,
        };
        lock(&core.rebuilds.history).progress = None;
        let loaded = loaded?;

        let found = loaded.provenance.keys;
        let confirmed =
            self.suspect_keys.take().is_some_and(|suspect| suspect.abs_diff(found) <= suspect / 10);
        if let Some(before) = before.filter(|&before| found < before.div_ceil(2) && !confirmed) {
            self.suspect_keys = Some(found);
            return Err(RebuildError::Shrunk { before, found });
        }
        let now = core.clock.now();
        let took = now.since(loaded.scan_started);
        tracing::info!(keys = found, bytes = loaded.bytes, ?took, "the filter was rebuilt");
        lock(&core.rebuilds.history).last_rebuild = Some((now, took));
        core.stats.event(Event::Rebuilt);
        self.install(loaded);
        Ok(())
    }

    async fn scan(&self, keys_before: Option<u64>) -> Result<Arc<Loaded>, RebuildError> {
        let (core, filter) = (self.core, self.filter);
        let scan = self.scan.as_ref().ok_or(RebuildError::NoSource)?;
        let position = match &core.peers {
            Some(peers) => {
                Some(peers.joined(JOIN_PATIENCE).await.ok_or(RebuildError::FeedUnreachable)?)
            }
            None => None,
        };
        let (doubts, started, scan_started) =
            (filter.view().doubts, core.clock.now(), SystemTime::now());
        if let Some((peers, position)) = core.peers.as_ref().zip(position.as_ref()) {
            let admitted =
                timeout(self.stall_timeout, peers.admit_before(core, filter, position)).await;
            admitted.ok().and_then(Result::ok).ok_or(RebuildError::FeedUnreachable)?;
        }
        let highest_before = match filter.sequence() {
            Some(sequence) => {
                let polled = timeout(self.stall_timeout, sequence.poll(core.clock)).await;
                Some(
                    polled
                        .map_err(|_| RebuildError::Stalled)?
                        .map_err(|error| RebuildError::Source(Arc::new(error)))?,
                )
            }
            None => None,
        };

        let expected =
            keys_before.map(|keys| keys.saturating_add(keys / 64)).or(self.expected_keys);
        let progress = lock(&core.rebuilds.history).progress.insert(Arc::default()).clone();
        let scanned = filter.start_build(expected)?.run(scan, progress, self.stall_timeout).await?;
        // Rows made during the scan may be behind its cursor, and a replica may lack older ones.
        let highest = highest_before.map(|before| before.min(scanned.highest.unwrap_or(0)));
        let provenance = Provenance { scan_started, keys: scanned.keys, highest, position };
        Ok(Loaded::new(scanned.set, provenance, started, Some(doubts)))
    }

    fn install(&self, loaded: Arc<Loaded>) {
        let now = self.core.clock.now();
        let outgoing = self.filter.install(loaded, self.core.scan_lag(), now);
        if matches!(self.filter.arrivals, Arrivals::AtRebuild) && outgoing.loaded.is_some() {
            self.core.absences.invalidate(None, Duration::ZERO, now);
        }
        self.core.readied.notify_waiters();
        spawn_blocking(move || drop(outgoing));
    }

    pub(super) async fn save(&mut self) -> Result<(), SnapshotError> {
        let Some((file, loaded)) = self.snapshot.clone().zip(self.filter.view().loaded.clone())
        else {
            return Ok(());
        };
        let saved = on_disk(move || file.save(&*loaded.set, &loaded.provenance)).await;
        self.note_snapshot(saved.clone().err());
        saved
    }

    fn note_snapshot(&self, error: Option<SnapshotError>) {
        if let Some((error, file)) = error.as_ref().zip(self.snapshot.as_ref()) {
            tracing::warn!(%error, path = ?file.path, "the filter's snapshot cannot be used");
        }
        lock(&self.core.rebuilds.history).snapshot_error = error;
    }

    /// Loads the snapshot if it is news. Returns when its scan began, if it now rejects keys.
    pub(super) async fn reload(&mut self) -> Option<SystemTime> {
        let file = self.snapshot.clone()?;
        let path = file.path.clone();
        let version = on_disk(move || {
            let metadata = path.metadata()?;
            Ok((metadata.modified()?, metadata.len()))
        });
        let version = version.await.ok().filter(|&version| self.judged_file != Some(version))?;
        if let Some(peers) = &self.core.peers {
            peers.joined(JOIN_PATIENCE).await?;
        }
        let view = self.filter.view();
        let newest =
            view.loaded.as_ref().map(|loaded| loaded.provenance.scan_started).max(view.doubted_at);
        let read =
            on_disk(move || file.load(|provenance| Some(provenance.scan_started) > newest)).await;
        self.judged_file = Some(version);
        let (set, mut provenance) =
            read.inspect_err(|error| self.note_snapshot(Some(error.clone()))).ok()??;
        self.note_snapshot(None);

        let complete = timeout(self.stall_timeout, self.catch_up(&provenance)).await;
        let Ok(Ok(complete)) = complete else {
            self.judged_file = None;
            return None;
        };
        if !complete {
            tracing::info!(
                "the snapshot may lack keys created since it was made, so it rejects none"
            );
            if view.loaded.is_some() {
                return None;
            }
        }
        // A clock that ran ahead must not make every later snapshot look old.
        provenance.scan_started = provenance.scan_started.min(SystemTime::now());
        let built = provenance.scan_started;
        let started = self.core.clock.now().minus(built.elapsed().unwrap_or_default());
        self.install(Loaded::new(set, provenance, started, complete.then_some(view.doubts)));
        complete.then_some(built)
    }

    /// Admits what was announced since the snapshot, and says whether it can then be trusted.
    async fn catch_up(&self, snapshot: &Provenance) -> Result<bool, BoxError> {
        let replayed = match self.core.peers.as_ref().zip(snapshot.position.as_ref()) {
            Some((peers, position)) => peers.admit_since(self.core, self.filter, position).await?,
            None => false,
        };
        Ok(match self.filter.arrivals {
            Arrivals::Announced => replayed,
            Arrivals::Increasing(_) => snapshot.highest.is_some(),
            Arrivals::AtRebuild => true,
        })
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SnapshotError> + Send + 'static,
) -> Result<T, SnapshotError> {
    spawn_blocking(work).await.map_err(io::Error::from)?
}
