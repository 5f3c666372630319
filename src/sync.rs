//! Small tools for sharing state between threads.
//!
//! `negative/stamps.rs` takes its atomics from here, so that `tests/races.rs` can give it those of a
//! model checker.

use std::sync::atomic::AtomicUsize;
pub(crate) use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: no lock in this crate protects an invariant that a panic can break halfway.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a value its own pair of cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

/// One value for each of a few groups of threads, so that cores do not write to the same memory.
pub(crate) struct Striped<T>(Box<[Padded<T>]>);

impl<T: Default> Default for Striped<T> {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let stripes = (cores * 2).clamp(16, 128).next_power_of_two();
        Self((0..stripes).map(|_| Padded::default()).collect())
    }
}

impl<T> Striped<T> {
    /// The value of this thread's group.
    #[inline]
    pub(crate) fn local(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        &self.0[THREAD.with(|thread| *thread) & (self.0.len() - 1)].0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &stripe.0)
    }
}

/// A condition that is reported the first time only.
#[derive(Debug, Default)]
pub(crate) struct Once(AtomicU64);

impl Once {
    pub(crate) fn has_happened(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Marks it as having happened, and returns true to one caller only.
    pub(crate) fn first(&self) -> bool {
        !self.has_happened() && self.0.swap(1, Ordering::Relaxed) == 0
    }
}
