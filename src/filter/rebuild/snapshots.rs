//! Saves each scanned set, and loads the sets that other processes save.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout};

use super::context::Context;
use crate::error::{BoxError, SnapshotError};
use crate::filter::snapshot::wanted::Wanted;
use crate::filter::snapshot::{FileVersion, Now, SnapshotFile, is_in_the_future};
use crate::filter::state::{FilterState, Loaded, NewKeys, ScanStart, View};
use crate::sync::lock;

const POLL_EVERY: Duration = Duration::from_secs(2);
/// Reading a large file is costly, so a failure that may pass is not retried at every poll.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Snapshots {
    file: SnapshotFile,
    /// There is no scan, so a missing file is worth a warning.
    is_required: bool,
    stall_timeout: Duration,
    /// The file as it was when it was last loaded, ignored or refused.
    last_read: Option<FileVersion>,
    /// The last file that was refused for having shrunk.
    shrunk: Option<FileVersion>,
    next_poll: Instant,
}

impl Snapshots {
    pub(crate) fn new(file: SnapshotFile, is_required: bool, stall_timeout: Duration) -> Self {
        Self {
            file,
            is_required,
            stall_timeout,
            last_read: None,
            shrunk: None,
            next_poll: Instant::now(),
        }
    }

    pub(super) async fn save(&self, context: &Context) -> Result<(), SnapshotError> {
        let Some(loaded) = context.filter.view().loaded.clone() else { return Ok(()) };
        let saved: Result<(), SnapshotError> = self.on_disk(move |file| file.save(&loaded)).await;
        self.report(context, saved.as_ref().err());
        saved
    }

    /// Returns once there is a file to read. It may be cancelled.
    pub(super) async fn changed(&mut self, context: &Context) {
        loop {
            sleep_until(self.next_poll).await;
            self.next_poll = Instant::now() + POLL_EVERY;
            if self.file_to_read(context).await.is_some() {
                return;
            }
        }
    }

    /// Loads the file if it has changed. Returns when its scan began, if the filter now trusts it.
    pub(super) async fn reload(&mut self, context: &Context) -> Option<SystemTime> {
        let version: FileVersion = self.file_to_read(context).await?;
        if let Some(peers) = &context.peers {
            peers.position().await?;
        }
        // A confirm query finds the keys that a small set lacks, so such a set hides none.
        let may_shrink: bool =
            context.filter.env.has_confirm || self.is_accepted(context, &version);
        let loaded: Result<Option<SystemTime>, SnapshotError> =
            self.load(context, may_shrink).await;
        match &loaded {
            Err(SnapshotError::Io(_)) => self.next_poll = Instant::now() + RETRY_AFTER,
            Err(SnapshotError::Shrunk { .. }) => {
                // An earlier call of `accept_snapshot` was not about this file.
                context.filter.is_snapshot_accepted.store(false, SeqCst);
                self.shrunk = Some(version.clone());
                self.last_read = Some(version);
            }
            _ => {
                self.shrunk = None;
                self.last_read = Some(version);
            }
        }
        self.report(context, loaded.as_ref().err());
        loaded.ok()?
    }

    /// Whether this file was refused for having shrunk, and the user has accepted it since.
    fn is_accepted(&self, context: &Context, version: &FileVersion) -> bool {
        self.shrunk.as_ref() == Some(version) && context.filter.is_snapshot_accepted.load(SeqCst)
    }

    async fn file_to_read(&mut self, context: &Context) -> Option<FileVersion> {
        match self.on_disk(|file| Ok(file.file_version()?)).await {
            Ok(version) => {
                let is_new: bool = self.last_read.as_ref() != Some(&version);
                return (is_new || self.is_accepted(context, &version)).then_some(version);
            }
            Err(SnapshotError::Io(io)) if io.kind() == ErrorKind::NotFound && !self.is_required => {
            }
            Err(error) => self.report(context, Some(&error)),
        }
        // So that the error is cleared when the same file can be read again.
        self.last_read = None;
        None
    }

    async fn load(
        &self,
        context: &Context,
        may_shrink: bool,
    ) -> Result<Option<SystemTime>, SnapshotError> {
        let filter: &FilterState = &context.filter;
        let view: Arc<View> = filter.view();
        let wanted: Wanted = Wanted::new(&view, filter.min_keys, may_shrink);
        let now: Now = Now { moment: context.now(), time: SystemTime::now() };
        let read: Option<Loaded> = self.on_disk(move |file| file.load(&wanted, now)).await?;
        let Some(mut loaded) = read else { return Ok(None) };
        let began: SystemTime = loaded.start.time;

        if self.admit_later_keys(context, &view, &loaded.start).await? {
            tracing::info!(keys = loaded.keys, "the filter's snapshot was loaded");
            loaded.start.stand_downs = Some(view.stand_downs);
            context.install(loaded);
            return Ok(Some(began));
        }
        match &view.loaded {
            // Whoever put the older file back does not want the set in use, so neither rejects.
            Some(in_use) if began < in_use.start.time => {
                tracing::warn!(
                    "the snapshot was replaced by an older one, which may lack keys that were \
                     announced since; the filter rejects nothing until a later one is built"
                );
                context.install(loaded);
            }
            Some(_) => {
                tracing::info!("the snapshot may lack keys created since, so it is not used")
            }
            None => {
                tracing::info!("the snapshot may lack keys created since, so it rejects none");
                // It still tells the first scan how many keys to expect.
                context.install(loaded);
            }
        }
        Ok(None)
    }

    /// Admits what was announced since a snapshot's scan. Returns whether the filter then knows of
    /// every key that it must not hide.
    async fn admit_later_keys(
        &self,
        context: &Context,
        view: &View,
        start: &ScanStart,
    ) -> Result<bool, SnapshotError> {
        // A stand-down that is dated in the future shows that the clock was set back.
        if view.stood_down_at.is_some_and(|at| start.time <= at && !is_in_the_future(at)) {
            return Ok(false);
        }
        let replayed: Result<bool, BoxError> =
            match timeout(self.stall_timeout, replay(context, start)).await {
                Ok(replayed) => replayed,
                Err(elapsed) => Err(elapsed.into()),
            };
        let is_replayed: bool = replayed.map_err(|error| {
            io::Error::other(format!("cannot read the changes made since: {error}"))
        })?;
        Ok(match context.filter.new_keys {
            NewKeys::Confirmed => true,
            NewKeys::Announced => is_replayed,
            NewKeys::AtRebuild => {
                is_replayed || view.keeps_keys_since(start.moment.minus(context.filter.scan_lag()))
            }
        })
    }

    /// An error that persists is logged once.
    fn report(&self, context: &Context, error: Option<&SnapshotError>) {
        let error: Option<String> = error.map(ToString::to_string);
        let last: Option<String> =
            mem::replace(&mut lock(&context.filter.history).snapshot_error, error.clone());
        if error != last
            && let Some(error) = error
        {
            tracing::warn!(%error, path = ?self.file.path, "the filter's snapshot cannot be used");
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SnapshotFile) -> Result<T, SnapshotError> + Send + 'static,
    ) -> Result<T, SnapshotError> {
        let file: SnapshotFile = self.file.clone();
        spawn_blocking(move || work(&file)).await.map_err(io::Error::from)?
    }
}

/// Admits the keys that the feed has taken since a scan, and says whether those are all of them.
async fn replay(context: &Context, start: &ScanStart) -> Result<bool, BoxError> {
    let Some(peers) = &context.peers else { return Ok(false) };
    let Some(position) = &start.position else { return Ok(false) };
    peers.admit_before(position).await?;
    peers.admit_since(position).await
}
