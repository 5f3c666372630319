//! What several test programs share. Those that need PostgreSQL or Redis also include `servers/`.
//!
//! Most tests start from the table in memory in `table.rs`. `app.rs` puts the layers in front of it,
//! and `site.rs` serves it over HTTP. Tests of load use `origin.rs`, which models storage with few
//! workers, and `traffic.rs`, which sends it requests.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

pub mod app;
pub mod client;
mod examples;
pub mod feed;
mod logs;
mod loopback;
pub mod origin;
pub mod site;
pub mod table;
pub mod time;
pub mod traffic;
mod wait;

use futures::FutureExt;
use tower_miss_guard::{Key, Keyspace};

pub use self::examples::{Server, example};
pub use self::logs::Logs;
pub use self::loopback::{listen, serve};
pub use self::wait::until;

/// A keyspace whose filter holds `keys`. It samples no rejection, so each one is certain.
pub fn filtered<K: Key + Clone>(keys: impl IntoIterator<Item = K>) -> Keyspace<K> {
    Keyspace::builder("records").filter(app::filter_of(keys)).start().unwrap()
}

/// `may_exist` for a keyspace that has no confirm query or feed to wait for.
pub trait MayExistNow<K> {
    fn may_exist_now(&self, key: &K) -> bool;
}

impl<K: Key> MayExistNow<K> for Keyspace<K> {
    fn may_exist_now(&self, key: &K) -> bool {
        self.may_exist(key).now_or_never().expect("there is nothing to wait for")
    }
}
