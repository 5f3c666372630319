//! An error that is given again for a while, in place of another attempt.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::error::TableError;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Pause(Mutex<Option<LastPause>>);

struct LastPause {
    error: TableError,
    began: Instant,
    length: Duration,
}

impl Pause {
    pub(super) fn begin(&self, error: &TableError, length: Duration) {
        *lock(&self.0) = Some(LastPause { error: error.clone(), began: Instant::now(), length });
    }

    /// Zero if there has been no pause since [`reset`](Self::reset).
    pub(super) fn last_length(&self) -> Duration {
        lock(&self.0).as_ref().map_or(Duration::ZERO, |last| last.length)
    }

    pub(super) fn reset(&self) {
        *lock(&self.0) = None;
    }

    /// Fails while the pause lasts.
    pub(super) fn check(&self) -> Result<(), TableError> {
        match &*lock(&self.0) {
            Some(last) if last.began.elapsed() < last.length => Err(last.error.clone()),
            _ => Ok(()),
        }
    }
}
