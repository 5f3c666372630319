//! Whether the query sees the table at all. A query that sees no row would call every key missing.
//!
//! A *proof* is an answer that holds a key. Nothing is rejected without one from the last second.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::query::KeyText;
use crate::clock::Moment;
use crate::sync::lock;

const PROOF_LASTS: Duration = Duration::from_secs(1);
const MAX_KEYS: usize = 8;
/// How many of the handler's finds are looked at for fresh keys, after each attempt at a proof.
const FINDS_WANTED: u32 = 32;

#[derive(Default)]
pub(super) struct Proof {
    /// Keys that existed lately. The first stays until it fails a proof, so that short-lived rows
    /// cannot push out one that lasts. The others follow it, the newest first.
    keys: Mutex<VecDeque<KeyText>>,
    finds_seen: AtomicU32,
    has_failed: AtomicBool,
    next_due: AtomicU64,
}

impl Proof {
    /// Whether the last attempt at a proof gave none.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        now.0 >= self.next_due.load(Relaxed)
    }

    #[inline]
    pub(super) fn note_found_by_handler(&self, key: &[u8]) {
        if self.finds_seen.load(Relaxed) < FINDS_WANTED {
            self.finds_seen.fetch_add(1, Relaxed);
            self.offer(key);
        }
    }

    fn offer(&self, key: &[u8]) {
        let keys: &mut VecDeque<KeyText> = &mut lock(&self.keys);
        if !keys.iter().any(|other| **other == *key) {
            keys.truncate(MAX_KEYS - 1);
            keys.insert(keys.len().min(1), key.into());
        }
    }

    /// Puts the scan's keys last, and returns how many keys there are to try.
    pub(super) fn begin(&self, mut scanned: Vec<KeyText>) -> usize {
        self.finds_seen.store(0, Relaxed);
        let keys: &mut VecDeque<KeyText> = &mut lock(&self.keys);
        keys.truncate(MAX_KEYS);
        scanned.retain(|key| !keys.contains(key));
        keys.extend(scanned);
        keys.len()
    }

    pub(super) fn first_key(&self) -> Option<KeyText> {
        lock(&self.keys).front().cloned()
    }

    pub(super) fn drop_first_key(&self) {
        lock(&self.keys).pop_front();
    }

    pub(super) fn put_first_key_last(&self) {
        let keys: &mut VecDeque<KeyText> = &mut lock(&self.keys);
        keys.rotate_left(keys.len().min(1));
    }

    /// The query returned these keys, of which there is at least one.
    pub(super) fn succeed(&self, found: &[KeyText], now: Moment) {
        self.has_failed.store(false, Relaxed);
        self.next_due.store(now.plus(PROOF_LASTS).0, Relaxed);
        for key in found.iter().take(MAX_KEYS) {
            self.offer(key);
        }
    }

    /// Returns whether the attempt before this one had succeeded.
    pub(super) fn fail(&self, now: Moment) -> bool {
        self.next_due.store(now.plus(PROOF_LASTS).0, Relaxed);
        !self.has_failed.swap(true, Relaxed)
    }
}
