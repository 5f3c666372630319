//! The miss limit through the real layers, on paused time. `MISS_GUARD_SEED` picks other traffic.

mod balancer;
mod bounds;
mod callers;
mod floods;
mod harmless;
mod interfaces;
mod jobs;
mod modes;
mod promise;
mod rate;
mod troubled_storage;

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/servers/nginx.rs"]
mod nginx;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/servers/process.rs"]
mod process;
#[path = "../support/mod.rs"]
mod support;
