//! The confirm query, and guarding without a service.

#[cfg(feature = "axum")]
#[path = "../support/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

mod checks;
mod direct;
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
