//! `Keyspace::for_table` on real servers. Set `TEST_MYSQLD` to test MySQL in place of MariaDB.

#[path = "../support/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod database;

mod columns;
mod connections;
mod names;
mod properties;
mod refusals;
mod scans;
mod visibility;
