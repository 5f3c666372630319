//! The handle that users hold, and the wiring of its parts. A [`call`] takes one request through them.

pub(crate) mod announce;
pub(crate) mod builder;
pub(crate) mod call;
mod find;
mod found;
pub(crate) mod handle;
#[cfg(feature = "metrics")]
mod metrics;
mod peers;
pub(crate) mod report;
pub(crate) mod stages;
mod start;
pub(crate) mod state;
mod unannounced;
