//! A create against a fill under a model checker, on the crate's own stamps.

/// What `stamps` imports, with atomics that the model checker schedules.
mod sync {
    pub(crate) use shuttle::sync::atomic::{AtomicU64, Ordering};
}

#[path = "../src/negative/stamps.rs"]
mod stamps;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use shuttle::scheduler::RandomScheduler;
use shuttle::sync::atomic::AtomicBool;
use shuttle::sync::atomic::Ordering::SeqCst;
use shuttle::{Config, Runner, thread};

use self::stamps::{Stamp, Stamps};

const KEY: u64 = 7;
const NOW: u64 = 5;
const NO_HOLD: u64 = 0;

struct Shared {
    stamps: Stamps,
    /// Whether the storage that lookups read has the key.
    row: AtomicBool,
}

impl Shared {
    /// A lookup, up to the entry that it would store.
    fn fill(&self) -> Option<Stamp> {
        let stamp = self.stamps.begin(KEY, NOW)?;
        (!self.row.load(SeqCst)).then_some(stamp)
    }

    fn create(&self, announced: Option<u64>) {
        self.row.store(true, SeqCst);
        self.stamps.invalidate(announced, NO_HOLD);
    }
}

/// Runs a fill against one writer in every order, or against more in a seeded sample of orders.
/// Once they are done, its entry must be void.
fn no_fill_outlives(writers: &'static [fn(&Shared)]) {
    let fills = Arc::new(AtomicUsize::new(0));
    let counted = fills.clone();
    let race = move || {
        // With one slot, every key shares it.
        let shared = Arc::new(Shared { stamps: Stamps::new(1), row: AtomicBool::new(false) });
        let spawn = |&writer: &fn(&Shared)| {
            let shared = shared.clone();
            thread::spawn(move || writer(&shared))
        };
        let writers: Vec<_> = writers.iter().map(spawn).collect();
        let entry = shared.fill();
        for writer in writers {
            writer.join().unwrap();
        }

        if let Some(stamp) = entry {
            counted.fetch_add(1, SeqCst);
            assert!(!shared.stamps.is_valid(KEY, stamp), "a stale absence would be served");
        }
    };
    if writers.len() == 1 {
        shuttle::check_dfs(race, None);
    } else {
        Runner::new(RandomScheduler::new_from_seed(1, 5000), Config::new()).run(race);
    }
    assert!(fills.load(SeqCst) > 0, "no order let the fill read absent");
}

#[test]
fn a_create_voids_a_racing_fill() {
    no_fill_outlives(&[|shared| shared.create(Some(KEY))]);
}

#[test]
fn a_clear_voids_a_racing_fill() {
    no_fill_outlives(&[|shared| shared.create(None)]);
}

#[test]
fn a_slow_create_of_another_key_in_the_slot_does_not_revive_a_fill() {
    no_fill_outlives(&[
        |shared| shared.create(Some(KEY)),
        |shared| shared.stamps.invalidate(Some(KEY + 1), NO_HOLD),
    ]);
}

// In the rest the replica lags, so the row stays absent and only the hold can stop the fill.

#[test]
fn a_fill_that_races_a_hold_is_refused_or_voided() {
    no_fill_outlives(&[|shared| shared.stamps.invalidate(Some(KEY), NOW + 1)]);
}

#[test]
fn a_fill_that_races_a_hold_on_all_keys_is_refused_or_voided() {
    no_fill_outlives(&[|shared| shared.stamps.invalidate(None, NOW + 1)]);
}

#[test]
fn a_shorter_hold_does_not_cut_a_longer_one_short() {
    no_fill_outlives(&[
        |shared| shared.stamps.invalidate(Some(KEY), NOW + 1),
        |shared| shared.stamps.invalidate(Some(KEY), NOW - 1),
    ]);
}

#[test]
fn a_fill_that_begins_as_the_hold_ends_holds_whatever_happens_in_other_slots() {
    let race = || {
        let stamps = Arc::new(Stamps::new(2));
        stamps.invalidate(Some(KEY), NOW);
        let neighbour = stamps.clone();
        let writer = thread::spawn(move || neighbour.invalidate(Some(KEY + 1), NOW + 1));
        let stamp = stamps.begin(KEY, NOW).expect("the hold is over");
        writer.join().unwrap();
        assert!(stamps.is_valid(KEY, stamp));
    };
    shuttle::check_dfs(race, None);
}
