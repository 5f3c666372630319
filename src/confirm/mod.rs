//! The confirm query: one call of "which of these keys exist?" for all requests that look missing.
//!
//! Requests use [`state`], and the [`task`] makes the calls. The query is believed only while it has a
//! [`proof`] and is in [`agreement`] with the handler, which the [`checks`] test. While misses are
//! rare, the [`calm`] lets most reads skip all of this.

mod agreement;
mod batch;
pub(crate) mod breaker;
pub(crate) mod calm;
pub(crate) mod checks;
pub(crate) mod health;
mod missing_share;
mod proof;
pub(crate) mod query;
pub(crate) mod state;
pub(crate) mod task;
