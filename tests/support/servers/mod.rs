//! Real servers on free loopback ports, and a proxy that fails as a network does.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod mysql;
mod pgbouncer;
mod postgres;
mod process;
mod proxy;
#[cfg(feature = "redis")]
mod redis;
mod template;

pub use self::mysql::MySql;
pub use self::pgbouncer::PgBouncer;
pub use self::postgres::Postgres;
pub use self::process::signal;
pub use self::proxy::{Proxy, Traffic};
#[cfg(feature = "redis")]
pub use self::redis::Redis;
