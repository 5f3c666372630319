//! A table whose answer depends on the range that an id is in, behind each stack of layers.

use std::ops::Range;

use tower::{Layer, ServiceBuilder};
use tower_miss_guard::report::Report;
use tower_miss_guard::{
    BloomGuardLayer, Filter, HitRateLayer, Keyspace, KeyspaceBuilder, NegativeCacheLayer, plain,
};

pub use crate::support::app::users;
use crate::support::app::{Find, filter_of};
use crate::support::table::Table;
use crate::support::time::secs;

/// The application's cache holds the ids below this.
pub const CACHED: u64 = 100;
/// Storage holds the ids below this.
pub const STORED: u64 = 1000;
/// Storage fails for this id.
pub const BROKEN: u64 = STORED - 1;
/// No id from here on exists.
pub const MISSING: u64 = 1_000_000;

pub fn table() -> Table {
    let table: Table = Table::with(0..STORED);
    table.state().is_cached = |&id| id < CACHED;
    table.state().is_broken = |&id| id == BROKEN;
    table
}

/// It lets no missing id through, so counts are exact.
pub fn exact_filter() -> Filter<u64> {
    filter_of(0..STORED)
}

pub async fn seconds(seconds: u64) {
    tokio::time::sleep(secs(seconds)).await;
}

pub struct Users {
    pub keyspace: Keyspace<u64>,
    find: Find,
    unused: Range<u64>,
}

impl Users {
    /// Behind `HitRateLayer` alone.
    pub fn counted(settings: KeyspaceBuilder<u64>) -> Self {
        Self::new(settings, |users| {
            Find::new(HitRateLayer::new(users, plain::option()).layer(table()))
        })
    }

    /// Behind `protect`.
    pub fn protected(settings: KeyspaceBuilder<u64>) -> Self {
        Self::new(settings, |users| table().behind(users))
    }

    /// Behind three layers, mounted one by one.
    pub fn stacked(settings: KeyspaceBuilder<u64>) -> Self {
        Self::new(settings, |users| {
            let service = ServiceBuilder::new()
                .layer(HitRateLayer::new(users, plain::option()))
                .layer(BloomGuardLayer::new(users, plain::option()))
                .layer(NegativeCacheLayer::new(users, plain::option()))
                .service(table());
            Find::new(service)
        })
    }

    fn new(settings: KeyspaceBuilder<u64>, stack: impl FnOnce(&Keyspace<u64>) -> Find) -> Self {
        let keyspace: Keyspace<u64> = settings.start().unwrap();
        Self { find: stack(&keyspace), keyspace, unused: 2 * MISSING..u64::MAX }
    }

    pub async fn ask(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            let _counted = self.find.answer(id).await;
        }
    }

    pub async fn repeat(&mut self, id: u64, times: usize) {
        self.ask(std::iter::repeat_n(id, times)).await;
    }

    /// Asks for missing ids that have not been asked for before.
    pub async fn ask_new_missing(&mut self, count: usize) {
        let ids: Vec<_> = self.unused.by_ref().take(count).collect();
        self.ask(ids).await;
    }

    pub fn report(&self) -> Report {
        self.keyspace.report()
    }
}
