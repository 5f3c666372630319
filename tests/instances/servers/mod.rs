//! Real servers on free loopback ports, and a proxy that fails as a network does.

mod postgres;
mod process;
mod proxy;
mod redis;

pub use self::postgres::Postgres;
pub use self::process::signal;
pub use self::proxy::{Proxy, Traffic};
pub use self::redis::Redis;
