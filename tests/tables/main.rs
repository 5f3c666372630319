//! `Keyspace::for_table` on real servers. Set `TEST_MYSQLD` to test MySQL in place of MariaDB.

#[path = "../support/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod database;

mod columns;
mod connections;
mod key_types;
mod lazy;
mod names;
mod plans;
mod properties;
mod refusals;
mod scans;
mod sharing;
mod switchover;
mod visibility;
