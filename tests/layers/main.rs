//! The three layers over plain services, in one process, on paused time.

#[path = "../support/mod.rs"]
mod support;

mod coalescing;
mod contracts;
mod counts;
mod example;
mod invalidation;
mod keys;
mod lifecycle;
mod lifetime;
mod lookups;
mod model;
mod modes;
mod orders;
mod own_lookup;
mod settings;
mod writes;
