//! The filter: its sources, rebuilds, checks and snapshots, on paused time.

#[path = "../support/mod.rs"]
mod support;

mod app;
mod layout;

mod checks;
mod damaged_snapshots;
mod failed_scans;
mod features;
mod fixtures;
mod fleet;
mod nightly_file;
mod recent_keys;
mod schedules;
mod sets;
mod snapshots;
mod sources;
