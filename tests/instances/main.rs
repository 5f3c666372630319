//! Many instances on one feed, against real servers that each test starts for itself.

mod announcing;
mod classic;
mod connecting;
mod faults;
mod fleet;
mod messages;
mod outages;
mod processes;
mod protocol;
mod rebuilds;
mod rounds;
#[path = "../support/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;
mod topologies;
mod waiting;
mod web;
