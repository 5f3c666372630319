//! The miss limit through the real layers, on paused time. `MISS_GUARD_SEED` picks other traffic.

mod origin;
mod traffic;

mod callers;
mod floods;
mod harmless;
mod interfaces;
mod troubled_storage;
