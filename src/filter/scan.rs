//! Runs a key source into a set, with the set's work on blocking threads.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::oneshot::error::TryRecvError;

use super::set::{KeySet, SetBuilder, SetKind};
use super::source::{Batch, Pipe, Scan};
use crate::error::{BoxError, RebuildError};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);
const SAMPLE_KEYS: usize = 8;

pub(crate) struct Scanned {
    pub(crate) set: Box<dyn KeySet>,
    pub(crate) keys: u64,
    pub(crate) sample: Vec<Box<[u8]>>,
}

pub(crate) struct Build {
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

    pub(super) fn finish_with(self, batch: &Batch) -> Result<Scanned, RebuildError> {
        let Self { set, keys, sample } = self.add(batch)?;
        Ok(Scanned { set: set.finish().map_err(refused)?, keys, sample })
    }

    pub(crate) async fn run(
        self,
        scan: &Scan,
        progress: Arc<AtomicU64>,
        stall_timeout: Duration,
    ) -> Result<Scanned, RebuildError> {
        let (pipe, batches, mut rest) = Pipe::new(progress.clone());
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
        let consume = async {
            let (mut build, mut batches) = (self, batches);
            while let Some(batch) = batches.recv().await {
                (build, batches) = off_thread(move || {
                    let waiting = std::iter::from_fn(|| batches.try_recv().ok());
                    let build = [batch]
                        .into_iter()
                        .chain(waiting)
                        .try_fold(build, |build, batch| build.add(&batch))?;
                    Ok((build, batches))
                })
                .await?;
            }
            Ok(build)
        };
        let (last, build) = tokio::try_join!(produce, consume)?;
        off_thread(move || build.finish_with(&last)).await
    }
}

pub(crate) async fn off_thread<T: Send + 'static>(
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
