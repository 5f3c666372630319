//! The filter: a set of the keys that exist, and the task that keeps it current.
//!
//! A *scan* reads every key from storage into a set, which then never changes. A key that is created
//! later is *admitted*: kept beside the set, in `recent.rs`. When the filter may lack a key that
//! exists, it *stands down*: it fails open until a later scan has ended.
//!
//! Requests read `state.rs`. The background task is in `rebuild/`.

#![cfg_attr(
    not(feature = "snapshots"),
    allow(dead_code, reason = "some state serves only snapshots")
)]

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
