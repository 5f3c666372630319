//! The example programs, run as a user runs them.

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod axum_users;
mod client;
mod demo;
mod replay;
mod snapshots;
