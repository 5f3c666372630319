//! What happens to a keyspace's lookups: rates, the keys that are missing, the alarm and the advice.

pub(crate) mod advice;
pub(crate) mod alarm;
pub(crate) mod counts;
pub(crate) mod diagnosis;
pub(crate) mod missing;
pub(crate) mod names;
pub(crate) mod observer;
mod repeats;
mod splits;
mod top;
mod window;
