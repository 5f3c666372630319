//! Saves each scanned set, and takes up the sets that other processes save.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{JOIN_PATIENCE, install};
use crate::clock::Moment;
use crate::error::{BoxError, SnapshotError};
use crate::filter::snapshot::{Edition, Provenance, SnapshotFile, lies_ahead};
use crate::filter::{Arrivals, FilterState, Loaded};
use crate::keyspace::core::Core;
use crate::sync::lock;

const POLL_EVERY: Duration = Duration::from_secs(2);
/// Reading a large file is costly, so a failure that may pass is not retried at every poll.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Snapshots<'a> {
    core: &'a Core,
    filter: &'a FilterState,
    file: SnapshotFile,
    /// There is no scan, so a missing file is worth a warning.
    required: bool,
    stall_timeout: Duration,
    /// The file as it was when it was last loaded or turned down.
    judged: Option<Edition>,
    next_poll: Moment,
}

impl<'a> Snapshots<'a> {
    pub(crate) fn new(
        core: &'a Core,
        filter: &'a FilterState,
        file: SnapshotFile,
        required: bool,
        stall_timeout: Duration,
    ) -> Self {
        let next_poll = core.clock.now();
        Self { core, filter, file, required, stall_timeout, judged: None, next_poll }
    }

    pub(crate) async fn save(&self) -> Result<(), SnapshotError> {
        let Some(loaded) = self.filter.view().loaded.clone() else { return Ok(()) };
        let saved = self.on_disk(move |file| file.save(&*loaded.set, &loaded.provenance)).await;
        self.report(saved.clone().err());
        saved
    }

    /// Returns once there is a file that has not been judged. It may be cancelled.
    pub(crate) async fn changed(&mut self) {
        loop {
            sleep(self.next_poll.since(self.core.clock.now())).await;
            self.next_poll = self.core.clock.now().plus(POLL_EVERY);
            if self.unjudged().await.is_some() {
                return;
            }
        }
    }

    /// Loads the file if it is news. Returns when its scan began, if the filter now trusts it.
    pub(crate) async fn reload(&mut self) -> Option<SystemTime> {
        let edition = self.unjudged().await?;
        if let Some(peers) = &self.core.peers {
            peers.joined(JOIN_PATIENCE).await?;
        }
        let restored = self.restore().await;
        self.report(restored.clone().err());
        if let Err(SnapshotError::Io(_)) = restored {
            self.next_poll = self.core.clock.now().plus(RETRY_AFTER);
        } else {
            self.judged = Some(edition);
        }
        restored.ok()?
    }

    async fn unjudged(&mut self) -> Option<Edition> {
        match self.on_disk(|file| Ok(file.edition()?)).await {
            Ok(edition) => return (self.judged.as_ref() != Some(&edition)).then_some(edition),
            Err(SnapshotError::Io(io)) if io.kind() == ErrorKind::NotFound && !self.required => {}
            Err(error) => self.report(Some(error)),
        }
        // So that the error is cleared when the same file can be read again.
        self.judged = None;
        None
    }

    async fn restore(&self) -> Result<Option<SystemTime>, SnapshotError> {
        let (view, clock) = (self.filter.view(), self.core.clock);
        let in_use = view.loaded.as_ref().map(|loaded| loaded.provenance.scan_started);
        // A clock that has since been set back must not make every later snapshot look old.
        let newest = in_use.max(view.doubted_at).filter(|&time| !lies_ahead(time));
        let (now, wall) = (clock.now(), SystemTime::now());
        let read = self.on_disk(move |file| {
            let read = file.load(|provenance| Some(provenance.scan_started) > newest)?;
            Ok(read.map(|(set, provenance)| {
                let age = wall.duration_since(provenance.scan_started).unwrap_or_default();
                Loaded::new(set, provenance, now.minus(age), None)
            }))
        });
        let Some(mut loaded) = read.await? else { return Ok(None) };

        let complete = timeout(self.stall_timeout, self.catch_up(&loaded.provenance)).await;
        let complete = complete.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            io::Error::other(format!("cannot read the changes made since: {error}"))
        })?;
        let built = complete.then_some(loaded.provenance.scan_started);
        if complete {
            tracing::info!(keys = loaded.provenance.keys, "the filter's snapshot was loaded");
            loaded.doubts = Some(view.doubts);
        } else {
            tracing::info!("the snapshot may lack keys created since, so it rejects none");
        }
        // Even one that rejects nothing tells the first scan how many keys to expect.
        if complete || view.loaded.is_none() {
            install(self.core, self.filter, loaded);
        }
        Ok(built)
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

    /// An error that persists is logged once.
    fn report(&self, error: Option<SnapshotError>) {
        let message = error.as_ref().map(ToString::to_string);
        let last = std::mem::replace(&mut lock(&self.core.rebuilds.history).snapshot_error, error);
        let last = last.map(|error| error.to_string());
        if let Some(error) = message.filter(|message| last.as_ref() != Some(message)) {
            tracing::warn!(%error, path = ?self.file.path, "the filter's snapshot cannot be used");
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SnapshotFile) -> Result<T, SnapshotError> + Send + 'static,
    ) -> Result<T, SnapshotError> {
        let file = self.file.clone();
        spawn_blocking(move || work(&file)).await.map_err(io::Error::from)?
    }
}
