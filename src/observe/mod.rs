//! What happens to a keyspace's requests: rates, who misses, the alarm and the advice.

pub(crate) mod advice;
pub(crate) mod alarm;
pub(crate) mod counts;
pub(crate) mod diagnosis;
#[cfg(feature = "metrics")]
pub(crate) mod exported;
mod finds;
mod log;
pub(crate) mod missing;
pub(crate) mod names;
pub(crate) mod observer;
mod recent;
mod repeats;
pub(crate) mod span;
mod splits;
mod tally;
mod top;
mod window;
