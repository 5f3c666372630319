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
    /// Keys that existed lately, the newest first.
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
        !self.is_doubted(now) && !self.is_unproven.load(Relaxed)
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

    /// The handler found the key. During a doubt, every find is a suspect.
    #[inline]
    pub(super) fn note_found(&self, key: &[u8], is_suspect: bool, now: Moment) {
        if is_suspect || self.is_doubted(now) {
            // Those that looked missing are the likeliest to disagree, so they get half the room.
            self.suspect(key, if is_suspect { MAX_SUSPECTS } else { MAX_SUSPECTS / 2 });
        } else if self.finds_seen.load(Relaxed) < FINDS_WANTED {
            self.finds_seen.fetch_add(1, Relaxed);
            self.offer_for_proof(key);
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

    pub(super) fn offer_for_proof(&self, key: &[u8]) {
        let keys = &mut lock(&self.keys).for_proof;
        if keys.is_empty() && self.is_unproven.load(Relaxed) {
            self.next_proof.store(0, Relaxed);
        }
        if !keys.iter().any(|other| **other == *key) {
            keys.truncate(MAX_PROOF_KEYS - 1);
            keys.push_front(key.into());
        }
    }

    /// Those that still exist come back through [`proven`](Self::proven).
    pub(super) fn take_proof_keys(&self) -> Vec<KeyText> {
        self.finds_seen.store(0, Relaxed);
        mem::take(&mut lock(&self.keys).for_proof).into()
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
