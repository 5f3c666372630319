//! The filter: a set of the keys that exist, and the task that keeps it current.

#![cfg_attr(not(feature = "snapshots"), allow(dead_code, reason = "some state serves only them"))]

#[cfg(feature = "roaring")]
pub(crate) mod bitmap;
pub(crate) mod bloom;
pub(crate) mod config;
#[cfg(feature = "time-zones")]
mod daily;
pub(crate) mod health;
mod part;
pub(crate) mod rebuild;
mod recent;
mod requests;
mod scan;
mod schedule;
pub(crate) mod set;
#[cfg(feature = "snapshots")]
mod snapshot;
pub(crate) mod source;
pub(crate) mod state;
mod wire;
