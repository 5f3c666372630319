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

pub(super) struct Build {
    set: Box<dyn SetBuilder>,
    keys: u64,
    sample: Vec<Box<[u8]>>,
}

fn refused(error: BoxError) -> RebuildError {
    RebuildError::Set(error.into())
}

impl Build {
    pub(super) fn new(kind: &dyn SetKind, expected: Option<u64>) -> Result<Self, RebuildError> {
        Ok(Self { set: kind.builder(expected).map_err(refused)?, keys: 0, sample: Vec::new() })
    }

    fn add(mut self, batch: &Batch) -> Result<Self, RebuildError> {
        self.keys += batch.keys().len() as u64;
        let step = batch.keys().len().div_ceil(SAMPLE_KEYS).max(1);
        let room = SAMPLE_KEYS - self.sample.len();
        self.sample.extend(batch.keys().step_by(step).take(room).map(Box::from));
        batch.keys().try_for_each(|key| self.set.insert(key)).map_err(refused)?;
        Ok(self)
    }

    pub(super) fn finish(self, last: &Batch, start: ScanStart) -> Result<Loaded, RebuildError> {
        let Self { set, keys, sample } = self.add(last)?;
        let set = set.finish().map_err(refused)?;
        Ok(Loaded { bytes: set.bytes(), set, keys, sample, start })
    }

    pub(super) async fn run(
        mut self,
        scan: &Scan,
        start: ScanStart,
        progress: Arc<AtomicU64>,
        stall_timeout: Duration,
    ) -> Result<Loaded, RebuildError> {
        let ((full, mut batches), (last, mut rest)) = (mpsc::channel(4), oneshot::channel());
        let pipe =
            Pipe { batch: Batch::default(), pushed: progress.clone(), full, last: Some(last) };
        let produce = async {
            let scan = AssertUnwindSafe(async { scan(pipe).await }).catch_unwind();
            let ended = tokio::select! {
                biased;
                ended = scan => ended.map_err(|_| RebuildError::Panicked)?,
                () = stall(&progress, stall_timeout) => return Err(RebuildError::Stalled),
            };
            ended.map_err(|error| RebuildError::Source(error.into()))?;
            rest.try_recv().map_err(|error| match error {
                TryRecvError::Empty => RebuildError::SinkOutlivedScan,
                TryRecvError::Closed => RebuildError::Panicked,
            })
        };
        // A thread is borrowed only while batches wait, so a source that hangs holds none.
        let consume = async move {
            while let Some(batch) = batches.recv().await {
                let add_waiting = move || {
                    let mut waiting = std::iter::from_fn(|| batches.try_recv().ok());
                    let build = waiting.try_fold(self.add(&batch)?, |build, next| build.add(&next));
                    Ok((build?, batches))
                };
                (self, batches) = off_thread(add_waiting).await?;
            }
            Ok(self)
        };
        let (last, build) = tokio::try_join!(produce, consume)?;
        off_thread(move || build.finish(&last, start)).await
    }
}

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RebuildError> + Send + 'static,
) -> Result<T, RebuildError> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(RebuildError::Panicked))
}

/// Logs progress, and returns once there has been none for `timeout`.
async fn stall(progress: &AtomicU64, timeout: Duration) {
    let step = PROGRESS_EVERY.min(timeout);
    let (mut before, mut idle) = (0, Duration::ZERO);
    while idle < timeout {
        tokio::time::sleep(step).await;
        let keys = progress.load(Relaxed);
        if keys == before {
            idle += step;
        } else {
            tracing::info!(keys, "scanning keys");
            (before, idle) = (keys, Duration::ZERO);
        }
    }
}
