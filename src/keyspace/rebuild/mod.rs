//! Makes a new set, by a scan or from a snapshot, and decides whether to believe it.

mod scanner;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::scanner::Scanner;
pub(super) use self::snapshots::Snapshots;
use super::core::Core;
use crate::filter::{Arrivals, FilterState, Loaded};

const JOIN_PATIENCE: Duration = Duration::from_secs(5);

fn install(core: &Core, filter: &FilterState, loaded: Loaded) {
    let now = core.clock.now();
    let outgoing = filter.install(Arc::new(loaded), core.scan_lag(), now);
    if matches!(filter.arrivals, Arrivals::AtRebuild) && outgoing.loaded.is_some() {
        core.absences.invalidate(None, Duration::ZERO, now);
    }
    core.readied.notify_waiters();
    tokio::task::spawn_blocking(move || drop(outgoing));
}
