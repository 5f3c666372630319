//! The errors of the public API.

use std::io;
use std::sync::Arc;

/// An error from code that the user supplies: a key source, a set or a feed.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a [`Keyspace`](crate::Keyspace) could not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid `{setting}`: {problem}")]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, problem: impl ToString) -> Self {
        Self { setting, problem: problem.to_string() }
    }

    pub(crate) fn unless(is_valid: bool, setting: &'static str, problem: &str) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::new(setting, problem)) }
    }

    /// The name of the builder method at fault, or `"runtime"`.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

/// A change holds in this process, but other instances may not know of it yet.
///
/// The write stands and the announcement is retried, so log this and do not fail the request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AnnounceError {
    /// The change feed has not answered for the length of
    /// [`feed_timeout`](crate::KeyspaceBuilder::feed_timeout).
    #[error("the change feed cannot be reached; the announcement is queued and will be retried")]
    FeedUnreachable,
}

/// Why a rebuild did not finish. Whatever filter was loaded before stays loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RebuildError {
    /// The keyspace has no filter, or its filter has no source that can be scanned again.
    #[error("the keyspace has no key source to scan")]
    NoSource,
    /// The key source returned an error.
    #[error("the key source failed: {0}")]
    Source(Arc<dyn std::error::Error + Send + Sync>),
    /// The key source or the set panicked.
    #[error("the scan panicked")]
    Panicked,
    /// The key source produced nothing for the length of the stall timeout.
    #[error("the key source stalled")]
    Stalled,
    /// The key source returned while its sink was still in use elsewhere.
    #[error("the key source returned before its sink was dropped; await the task that fills it")]
    SinkOutlivedScan,
    /// The set refused the keys.
    #[error("the set cannot be built: {0}")]
    Set(Arc<dyn std::error::Error + Send + Sync>),
    /// The scan found under half the keys of the one before. A second scan will decide.
    #[error("the scan found {found} keys where the last found {before}; a second must agree")]
    Shrunk {
        /// Keys in the scan before.
        before: u64,
        /// Keys in this scan.
        found: u64,
    },
    /// The scan found fewer keys than [`Filter::min_keys`](crate::Filter::min_keys).
    #[error("the scan found {found} keys, and `min_keys` is {min_keys}")]
    TooFewKeys {
        /// The least number that is used.
        min_keys: u64,
        /// Keys in this scan.
        found: u64,
    },
    /// The change feed has not been reached yet, so a scan could miss keys made during it.
    #[error("the change feed has not been reached yet")]
    FeedUnreachable,
    /// The new filter is in use, but its snapshot was not saved.
    #[error("the filter was rebuilt but not saved: {0}")]
    Snapshot(SnapshotError),
    /// The runtime that the keyspace started on has shut down.
    #[error("the keyspace's runtime has shut down")]
    Stopped,
}

/// Why a snapshot was refused or could not be written.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The file could not be read or written.
    #[error("snapshot file: {0}")]
    Io(Arc<io::Error>),
    /// The file does not begin as a snapshot does.
    #[error("the file is not a filter snapshot")]
    NotASnapshot,
    /// The file was written by a later release.
    #[error("the snapshot has format version {0}, which this release cannot read")]
    Version(u32),
    /// The file is shorter than its header says.
    #[error("the snapshot is truncated")]
    Truncated,
    /// The file does not match its checksum.
    #[error("the snapshot is damaged: its checksum does not match")]
    Checksum,
    /// The checksum matches, but the contents make no sense.
    #[error("the snapshot is malformed: {0}")]
    Malformed(String),
    /// The file was built for another key type, keyspace or kind of set.
    #[error("the snapshot has {what} {found:?}, not {expected:?}")]
    Mismatch {
        /// `"key type"`, `"keyspace"` or `"set kind"`.
        what: &'static str,
        /// What this keyspace has.
        expected: String,
        /// What the file has.
        found: String,
    },
    /// The file has under half the keys of the filter in use, and there is no confirm query.
    #[error(
        "the snapshot has {found} keys where the filter in use has {before}, so it could hide \
         records; if it is right, call `Keyspace::accept_snapshot` or restart this instance"
    )]
    Shrunk {
        /// Keys in the filter in use.
        before: u64,
        /// Keys in the file.
        found: u64,
    },
    /// The file has fewer keys than [`Filter::min_keys`](crate::Filter::min_keys).
    #[error("the snapshot has {found} keys, and `min_keys` is {min_keys}")]
    TooFewKeys {
        /// The least number that is used.
        min_keys: u64,
        /// Keys in the file.
        found: u64,
    },
}

impl From<io::Error> for SnapshotError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
