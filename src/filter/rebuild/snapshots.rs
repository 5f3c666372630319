//! Saves each scanned set, and takes up the sets that other processes save.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout};

use super::context::Context;
use crate::error::{BoxError, SnapshotError};
use crate::filter::snapshot::{FileVersion, SnapshotFile, lies_ahead};
use crate::filter::state::NewKeys;
use crate::sync::lock;

const POLL_EVERY: Duration = Duration::from_secs(2);
/// Reading a large file is costly, so a failure that may pass is not retried at every poll.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Snapshots {
    file: SnapshotFile,
    /// There is no scan, so a missing file is worth a warning.
    required: bool,
    stall_timeout: Duration,
    /// The file as it was when it was last loaded or turned down.
    last_read: Option<FileVersion>,
    next_poll: Instant,
}

impl Snapshots {
    pub(crate) fn new(file: SnapshotFile, required: bool, stall_timeout: Duration) -> Self {
        Self { file, required, stall_timeout, last_read: None, next_poll: Instant::now() }
    }

    pub(super) async fn save(&self, context: &Context) -> Result<(), SnapshotError> {
        let Some(loaded) = context.filter.view().loaded.clone() else { return Ok(()) };
        let saved = self.on_disk(move |file| file.save(&loaded)).await;
        self.report(context, saved.as_ref().err());
        saved
    }

    /// Returns once there is a file that has not been read. It may be cancelled.
    pub(super) async fn changed(&mut self, context: &Context) {
        loop {
            sleep_until(self.next_poll).await;
            self.next_poll = Instant::now() + POLL_EVERY;
            if self.unread(context).await.is_some() {
                return;
            }
        }
    }

    /// Loads the file if it is news. Returns when its scan began, if the filter now trusts it.
    pub(super) async fn reload(&mut self, context: &Context) -> Option<SystemTime> {
        let file_version = self.unread(context).await?;
        if let Some(peers) = &context.peers {
            peers.position().await?;
        }
        let restored = self.restore(context).await;
        self.report(context, restored.as_ref().err());
        if let Err(SnapshotError::Io(_)) = restored {
            self.next_poll = Instant::now() + RETRY_AFTER;
        } else {
            self.last_read = Some(file_version);
        }
        restored.ok()?
    }

    async fn unread(&mut self, context: &Context) -> Option<FileVersion> {
        match self.on_disk(|file| Ok(file.file_version()?)).await {
            Ok(version) => return Some(version).filter(|now| self.last_read.as_ref() != Some(now)),
            Err(SnapshotError::Io(io)) if io.kind() == ErrorKind::NotFound && !self.required => {}
            Err(error) => self.report(context, Some(&error)),
        }
        // So that the error is cleared when the same file can be read again.
        self.last_read = None;
        None
    }

    async fn restore(&self, context: &Context) -> Result<Option<SystemTime>, SnapshotError> {
        let (view, clock) = (context.filter.view(), context.filter.env.clock);
        let in_use = view.loaded.as_ref().map(|loaded| loaded.start.time);
        // A clock that has since been set back must not make every later snapshot look old.
        let newest = in_use.max(view.stood_down_at).filter(|&time| !lies_ahead(time));
        let now = (clock.now(), SystemTime::now());
        let read = self.on_disk(move |file| file.load(newest, now)).await?;
        let Some(mut loaded) = read else { return Ok(None) };

        let replay = timeout(self.stall_timeout, replay(context, loaded.start.position.as_deref()));
        let replayed =
            replay.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
                io::Error::other(format!("cannot read the changes made since: {error}"))
            })?;
        let complete = replayed || context.filter.new_keys != NewKeys::Announced;
        let built = complete.then_some(loaded.start.time);
        if complete {
            tracing::info!(keys = loaded.keys, "the filter's snapshot was loaded");
            loaded.start.stand_downs = Some(view.stand_downs);
        } else {
            tracing::info!("the snapshot may lack keys created since, so it rejects none");
        }
        // Even one that rejects nothing tells the first scan how many keys to expect.
        if complete || view.loaded.is_none() {
            context.install(loaded);
        }
        Ok(built)
    }

    /// An error that persists is logged once.
    fn report(&self, context: &Context, error: Option<&SnapshotError>) {
        let error = error.map(ToString::to_string);
        let last =
            std::mem::replace(&mut lock(&context.filter.history).snapshot_error, error.clone());
        if let Some(error) = error.filter(|error| last.as_ref() != Some(error)) {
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

/// Admits what was announced since a snapshot's scan, and says whether that was all of it.
async fn replay(context: &Context, position: Option<&str>) -> Result<bool, BoxError> {
    let Some((peers, position)) = context.peers.as_ref().zip(position) else { return Ok(false) };
    peers.admit_before(position).await?;
    peers.admit_since(position).await
}
