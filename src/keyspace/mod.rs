//! The handle that users hold, and the wiring of its parts.
//!
//! A [`call`] takes one request through the keyspace. For a read, it follows one of two paths, chosen
//! at the start: [`confirmed`] if there is a confirm query, and [`stored`] if not.

pub(crate) mod announce;
pub(crate) mod builder;
pub(crate) mod call;
mod confirmed;
mod find;
mod found;
pub(crate) mod handle;
#[cfg(feature = "metrics")]
mod metrics;
mod peers;
pub(crate) mod report;
pub(crate) mod request;
pub(crate) mod stages;
mod start;
pub(crate) mod state;
mod stored;
mod suspects;
mod waits;
