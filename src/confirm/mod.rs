//! The confirm query: one call of "which of these keys exist?" for all requests that look missing.

mod batch;
pub(crate) mod health;
pub(crate) mod query;
pub(crate) mod state;
pub(crate) mod task;
mod trust;
