//! An error that is given again for a while, in place of another attempt.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::error::TableError;
use crate::sync::lock;

/// The last error, and when its pause ends.
#[derive(Default)]
pub(super) struct Pause(Mutex<Option<(TableError, Instant)>>);

impl Pause {
    pub(super) fn begin(&self, error: &TableError, length: Duration) {
        *lock(&self.0) = Some((error.clone(), Instant::now() + length));
    }

    /// Fails while the pause lasts.
    pub(super) fn check(&self) -> Result<(), TableError> {
        match &*lock(&self.0) {
            Some((error, end)) if Instant::now() < *end => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
