//! The one switch point for synchronisation, so that a model checker can replace the atomics.

pub(crate) use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in this crate protects an invariant that a panic can break halfway.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a value its own pair of cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

/// A condition that is reported the first time only.
#[derive(Debug, Default)]
pub(crate) struct Once(AtomicU64);

impl Once {
    pub(crate) fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn first(&self) -> bool {
        !self.is_spent() && self.0.swap(1, Ordering::Relaxed) == 0
    }
}
