//! Without the feature `snapshots`, a filter never has one.

use std::time::SystemTime;

use super::context::Context;
use crate::error::SnapshotError;

pub(crate) enum Snapshots {}

impl Snapshots {
    pub(super) async fn save(&self, _: &Context) -> Result<(), SnapshotError> {
        match *self {}
    }

    pub(super) async fn changed(&mut self, _: &Context) {}

    pub(super) async fn reload(&mut self, _: &Context) -> Option<SystemTime> {
        match *self {}
    }
}
