//! The confirm query, and guarding without a service.

#[cfg(feature = "axum")]
#[path = "../support/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "axum")]
mod calm;
mod checks;
#[cfg(feature = "axum")]
mod crowd;
mod direct;
#[cfg(feature = "axum")]
mod disagreements;
mod failures;
mod floods;
mod pacing;
#[cfg(feature = "axum")]
mod postgres;
mod promise;
#[cfg(feature = "axum")]
mod routes;
#[cfg(feature = "axum")]
mod slow;
mod trust;
mod unsure;
