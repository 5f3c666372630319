//! Whether the confirm query is believed. It can be wrong with no error, so it must earn that.
//!
//! A *proof* is an answer that holds a key: it shows that the query sees the table at all. A
//! *suspect* is a key that looked missing and that the handler then found. If the query does not
//! find it too, the two *disagree*.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use super::query::KeyText;
use crate::clock::Moment;
use crate::sync::lock;

const PROOF_LASTS: Duration = Duration::from_secs(1);
const DOUBT_LASTS: Duration = Duration::from_secs(60);
const MAX_PROOF_KEYS: usize = 8;
const MAX_SUSPECTS: usize = 64;
/// How many of the handler's finds are looked at for fresh proof keys, after each proof.
const FINDS_WANTED: u32 = 32;

#[derive(Default)]
struct Keys {
    /// Keys that existed lately. The first stays until it fails a proof, so that short-lived rows
    /// cannot push out one that lasts. The others follow it, the newest first.
    for_proof: VecDeque<KeyText>,
    suspects: Vec<KeyText>,
}

#[derive(Default)]
pub(super) struct Trust {
    keys: Mutex<Keys>,
    finds_seen: AtomicU32,
    /// The last attempt at a proof gave none.
    is_unproven: AtomicBool,
    next_proof: AtomicU64,
    doubted_until: AtomicU64,
    pub(super) suspected: Notify,
}

impl Trust {
    pub(super) fn holds(&self, now: Moment) -> bool {
        !self.is_doubted(now) && !self.is_unproven()
    }

    pub(super) fn is_unproven(&self) -> bool {
        self.is_unproven.load(Relaxed)
    }

    /// Whether the query may be trusted by the time that it answers.
    pub(super) fn is_worth_asking(&self, now: Moment) -> bool {
        self.holds(now) || !self.is_doubted(now) && self.is_proof_due(now)
    }

    #[inline]
    pub(super) fn is_doubted(&self, now: Moment) -> bool {
        now.0 < self.doubted_until.load(Relaxed)
    }

    pub(super) fn is_proof_due(&self, now: Moment) -> bool {
        now.0 >= self.next_proof.load(Relaxed)
    }

    /// The handler found the key. While the query is not trusted, any find is a suspect.
    #[inline]
    pub(super) fn note_found(&self, key: &[u8], is_suspect: bool, now: Moment) {
        if is_suspect || self.is_doubted(now) {
            // Those that looked missing are the likeliest to disagree, so they get half the room.
            self.suspect(key, if is_suspect { MAX_SUSPECTS } else { MAX_SUSPECTS / 2 });
        } else if self.finds_seen.load(Relaxed) < FINDS_WANTED {
            self.finds_seen.fetch_add(1, Relaxed);
            if self.is_unproven() {
                self.suspect(key, MAX_SUSPECTS);
            } else {
                self.offer_for_proof(key);
            }
        }
    }

    fn suspect(&self, key: &[u8], room: usize) {
        let suspects = &mut lock(&self.keys).suspects;
        if suspects.len() < room && !suspects.iter().any(|other| **other == *key) {
            suspects.push(key.into());
            self.suspected.notify_one();
        }
    }

    pub(super) fn take_suspects(&self) -> Vec<KeyText> {
        mem::take(&mut lock(&self.keys).suspects)
    }

    fn offer_for_proof(&self, key: &[u8]) {
        let keys = &mut lock(&self.keys).for_proof;
        if !keys.iter().any(|other| **other == *key) {
            keys.truncate(MAX_PROOF_KEYS - 1);
            keys.insert(keys.len().min(1), key.into());
        }
    }

    /// Puts the scan's keys last, and returns how many keys there are to try.
    pub(super) fn begin_proof(&self, mut scanned: Vec<KeyText>) -> usize {
        self.finds_seen.store(0, Relaxed);
        let keys = &mut lock(&self.keys).for_proof;
        keys.truncate(MAX_PROOF_KEYS);
        scanned.retain(|key| !keys.contains(key));
        keys.extend(scanned);
        keys.len()
    }

    pub(super) fn proof_key(&self) -> Option<KeyText> {
        lock(&self.keys).for_proof.front().cloned()
    }

    pub(super) fn drop_proof_key(&self) {
        lock(&self.keys).for_proof.pop_front();
    }

    pub(super) fn put_proof_key_last(&self) {
        let keys = &mut lock(&self.keys).for_proof;
        keys.rotate_left(keys.len().min(1));
    }

    /// The query returned these keys, of which there is at least one.
    pub(super) fn proven(&self, found: &[KeyText], now: Moment) {
        self.is_unproven.store(false, Relaxed);
        self.next_proof.store(now.plus(PROOF_LASTS).0, Relaxed);
        found.iter().take(MAX_PROOF_KEYS).for_each(|key| self.offer_for_proof(key));
    }

    /// Returns whether that is news.
    pub(super) fn unproven(&self, now: Moment) -> bool {
        self.next_proof.store(now.plus(PROOF_LASTS).0, Relaxed);
        !self.is_unproven.swap(true, Relaxed)
    }

    /// Returns whether that is news.
    pub(super) fn disagreed(&self, now: Moment) -> bool {
        self.doubted_until.swap(now.plus(DOUBT_LASTS).0, Relaxed) <= now.0
    }
}
