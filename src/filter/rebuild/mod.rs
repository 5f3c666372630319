//! Makes each new set, by a scan or from a snapshot, and decides when one is needed.

pub(crate) mod context;
mod retries;
pub(super) mod scanner;
#[cfg_attr(not(feature = "snapshots"), path = "no_snapshots.rs")]
pub(super) mod snapshots;
pub(crate) mod task;
