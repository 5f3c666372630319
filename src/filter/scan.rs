//! Runs a key source into a set, with the set's work on blocking threads.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};

use super::set::{SetBuilder, SetKind};
use super::source::{Batch, Pipe, Scan};
use super::state::{Loaded, ScanStart};
use crate::error::{BoxError, RebuildError};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);
const SAMPLE_KEYS: usize = 8;
/// The source waits while this many batches are queued for the set.
const QUEUED_BATCHES: usize = 4;

/// A set that is being built, and a few of its keys.
pub(super) struct Build {
    set: Box<dyn SetBuilder>,
    keys: u64,
    sample: Vec<Box<[u8]>>,
}

fn set_error(error: BoxError) -> RebuildError {
    RebuildError::Set(error.into())
}

impl Build {
    pub(super) fn new(kind: &dyn SetKind, expected: Option<u64>) -> Result<Self, RebuildError> {
        Ok(Self { set: kind.builder(expected).map_err(set_error)?, keys: 0, sample: Vec::new() })
    }

    fn add(mut self, batch: &Batch) -> Result<Self, RebuildError> {
        self.keys += batch.keys().len() as u64;
        let step: usize = batch.keys().len().div_ceil(SAMPLE_KEYS).max(1);
        let room: usize = SAMPLE_KEYS - self.sample.len();
        self.sample.extend(batch.keys().step_by(step).take(room).map(Box::from));
        for key in batch.keys() {
            self.set.insert(key).map_err(set_error)?;
        }
        Ok(self)
    }

    pub(super) fn finish(self, last: &Batch, start: ScanStart) -> Result<Loaded, RebuildError> {
        let Self { set, keys, sample } = self.add(last)?;
        let set = set.finish().map_err(set_error)?;
        Ok(Loaded { bytes: set.bytes(), set, keys, sample, start, is_from_snapshot: false })
    }

    /// Runs the source and the set side by side.
    pub(super) async fn run(
        self,
        scan: &Scan,
        start: ScanStart,
        progress: Arc<AtomicU64>,
        stall_timeout: Duration,
    ) -> Result<Loaded, RebuildError> {
        let (full_sender, full_batches) = mpsc::channel(QUEUED_BATCHES);
        let (last_sender, last_batch) = oneshot::channel();
        let pipe: Pipe = Pipe {
            batch: Batch::default(),
            pushed: progress,
            full: full_sender,
            last: Some(last_sender),
        };
        let (last, build) = tokio::try_join!(
            run_source(scan, pipe, last_batch, stall_timeout),
            self.add_all(full_batches)
        )?;
        off_thread(move || build.finish(&last, start)).await
    }

    /// A thread is borrowed only while batches wait, so a source that hangs holds none.
    async fn add_all(mut self, mut batches: mpsc::Receiver<Batch>) -> Result<Self, RebuildError> {
        while let Some(first) = batches.recv().await {
            let add_queued = move || {
                let mut build: Self = self.add(&first)?;
                while let Ok(next) = batches.try_recv() {
                    build = build.add(&next)?;
                }
                Ok((build, batches))
            };
            (self, batches) = off_thread(add_queued).await?;
        }
        Ok(self)
    }
}

/// Runs the user's scan to its end, and returns the keys that did not fill a batch.
async fn run_source(
    scan: &Scan,
    pipe: Pipe,
    mut last_batch: oneshot::Receiver<Batch>,
    stall_timeout: Duration,
) -> Result<Batch, RebuildError> {
    let progress: Arc<AtomicU64> = pipe.pushed.clone();
    let scan = AssertUnwindSafe(async { scan(pipe).await }).catch_unwind();
    let ended: Result<(), BoxError> = tokio::select! {
        biased;
        ended = scan => ended.map_err(|_| RebuildError::Panicked)?,
        () = until_stalled(&progress, stall_timeout) => return Err(RebuildError::Stalled),
    };
    ended.map_err(|error| RebuildError::Source(error.into()))?;
    // The pipe sends its last batch when it is dropped, unless a panic drops it.
    last_batch.try_recv().map_err(|error| match error {
        TryRecvError::Empty => RebuildError::SinkOutlivedScan,
        TryRecvError::Closed => RebuildError::Panicked,
    })
}

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RebuildError> + Send + 'static,
) -> Result<T, RebuildError> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(RebuildError::Panicked))
}

/// Logs progress, and returns once there has been none for `timeout`.
async fn until_stalled(progress: &AtomicU64, timeout: Duration) {
    let step: Duration = PROGRESS_EVERY.min(timeout);
    let mut before: u64 = 0;
    let mut idle: Duration = Duration::ZERO;
    while idle < timeout {
        tokio::time::sleep(step).await;
        let keys = progress.load(Relaxed);
        if keys == before {
            idle += step;
        } else {
            tracing::info!(keys, "scanning keys");
            before = keys;
            idle = Duration::ZERO;
        }
    }
}
