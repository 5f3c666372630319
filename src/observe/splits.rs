//! Finds out why requests for one missing key do not share an entry of the negative cache.
//!
//! A *split* is a request that asks for a new entry, although its key has had others lately.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use super::names::Names;

const MAX_KEYS: usize = 256;
const MAX_SLOTS: usize = 16;
const MAX_HEADERS: usize = 64;
const MAX_NAME: usize = 64;
/// The counts are halved after this many comparisons, so that they follow the traffic.
const HALF_LIFE: u32 = 256;

#[derive(Default)]
struct Earlier {
    /// The entries that the key's last misses asked for.
    slots: VecDeque<u64>,
    /// The hashed headers of the last one.
    headers: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Splits {
    hasher: RandomState,
    keys: HashMap<u64, Earlier>,
    compared: u32,
    /// The comparisons that found a split, and not an entry that had merely ended.
    splits: u32,
    /// How many of those each header had changed in.
    changed: BTreeMap<String, u32>,
}

impl Splits {
    pub(super) fn compare(
        &mut self,
        key: u64,
        slot: u64,
        headers: impl FnOnce(&mut dyn FnMut(&str, &[u8])),
    ) {
        if !self.make_room_for(key) {
            return;
        }
        let earlier: &mut Earlier = self.keys.entry(key).or_default();
        let is_repeat: bool = !earlier.slots.is_empty();
        let is_new_slot: bool = !earlier.slots.contains(&slot);
        let is_split: bool = is_repeat && is_new_slot;

        let mut hashed: Vec<u64> = Vec::new();
        headers(&mut |name, value| {
            if hashed.len() == MAX_HEADERS || name.len() > MAX_NAME {
                return;
            }
            let header: u64 = self.hasher.hash_one((name, value));
            hashed.push(header);
            let has_room: bool =
                self.changed.len() < MAX_HEADERS || self.changed.contains_key(name);
            if is_split && has_room && !earlier.headers.contains(&header) {
                *self.changed.entry(name.into()).or_default() += 1;
            }
        });
        earlier.headers = hashed;
        if is_new_slot {
            earlier.slots.truncate(MAX_SLOTS - 1);
            earlier.slots.push_front(slot);
        }

        self.compared += u32::from(is_repeat);
        self.splits += u32::from(is_split);
        if self.compared >= HALF_LIFE {
            self.halve_counts();
        }
    }

    /// A full table takes only one new key in 64, so that a key stays until it is asked for again.
    fn make_room_for(&mut self, key: u64) -> bool {
        if self.keys.len() < MAX_KEYS || self.keys.contains_key(&key) {
            return true;
        }
        if fastrand::u8(..64) != 0 {
            return false;
        }
        if let Some(&evicted) = self.keys.keys().nth(fastrand::usize(..MAX_KEYS)) {
            self.keys.remove(&evicted);
        }
        true
    }

    fn halve_counts(&mut self) {
        self.compared /= 2;
        self.splits /= 2;
        self.changed.retain(|_, count| {
            *count /= 2;
            *count > 0
        });
    }

    /// If most repeated misses were splits: the headers that changed in a third of them or more.
    pub(super) fn headers(&self) -> Option<Names> {
        if self.splits * 2 <= self.compared {
            return None;
        }
        let mut names: Names = Names::NONE;
        for (name, count) in &self.changed {
            if count * 3 >= self.splits {
                names.push(name);
            }
        }
        Some(names)
    }
}
