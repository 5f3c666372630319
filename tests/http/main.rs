//! The HTTP lookups over plain tower services and hyper. None of this needs a feature.

mod site;
#[path = "../support/mod.rs"]
mod support;

mod absence;
mod arbitrary;
mod bodies;
mod callers;
mod coalescing;
mod defaults;
mod filters;
mod freshness;
mod keys;
mod platforms;
mod private;
mod proxy;
mod storing;
mod verdicts;
mod warnings;
mod wire;
mod writes;
