//! The negative cache: remembered "not found" answers, and single-flight for the calls that
//! fill it.

pub(crate) mod fill;
pub(crate) mod health;
pub(crate) mod in_flight;
mod missing_since;
mod stamps;
pub(crate) mod store;
