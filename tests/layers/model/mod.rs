//! Random interleavings of lookups, writes, cancellations, scans and time, against the promise.

mod database;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use self::database::ScanEnd;
use self::world::{Setup, World};
use crate::support::time::{ms, secs};

/// Few, so that steps meet. The first half exist at the start.
const KEYS: u64 = 6;

/// An index picks among whatever is under way, modulo their number.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// A lookup that storage serves at once.
    Lookup(u64),
    BeginLookup(u64),
    PollLookup(usize),
    CancelLookup(usize),
    /// A query reads its row, or if it has, replies.
    MoveQuery(usize),
    FailQuery(usize),
    /// The confirm query reads its rows, or if it has, replies.
    MoveConfirmation,
    FailConfirmation,
    /// Commits, tells nobody, and begins a lookup of the key.
    CommitSilently(u64),
    /// The same, for a key that the confirm query in flight has read as missing.
    CommitDuringConfirmation,
    /// Enough lookups of keys that never exist to use up the checks.
    Flood,
    /// Enough lookups within one second for a calm table to stop looking at keys.
    Crowd,
    /// Commits, and announces at once.
    Create(u64),
    Commit(u64),
    Announce(usize),
    /// `creating`, whose caller leaves at once.
    CreateAndHangUp(u64),
    Delete(u64),
    Invalidate(u64),
    Clear,
    AskForScan,
    /// Ends the running scan, which read a replica that was this far behind.
    EndScan(ScanEnd, Duration),
    Wait(Duration),
}

fn step_with_silent_writers() -> impl Strategy<Value = Step> {
    prop_oneof![
        60 => step(),
        36 => Just(Step::MoveConfirmation),
        1 => Just(Step::FailConfirmation),
        2 => (0..KEYS).prop_map(Step::CommitSilently),
        12 => Just(Step::CommitDuringConfirmation),
        4 => Just(Step::Flood),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let (key, index) = (|| 0..KEYS, || 0..8_usize);
    let ends = &[ScanEnd::Complete, ScanEnd::Complete, ScanEnd::Complete, ScanEnd::FailsHalfway];
    let scan_end = (select(&ends[..]), select(vec![secs(0), secs(5), secs(59)]));
    prop_oneof![
        8 => key().prop_map(Step::Lookup),
        8 => key().prop_map(Step::BeginLookup),
        8 => index().prop_map(Step::PollLookup),
        1 => index().prop_map(Step::CancelLookup),
        10 => index().prop_map(Step::MoveQuery),
        1 => index().prop_map(Step::FailQuery),
        1 => key().prop_map(Step::Create),
        1 => key().prop_map(Step::Commit),
        1 => index().prop_map(Step::Announce),
        1 => key().prop_map(Step::CreateAndHangUp),
        4 => key().prop_map(Step::Delete),
        1 => prop_oneof![key().prop_map(Step::Invalidate), Just(Step::Clear)],
        3 => Just(Step::AskForScan),
        4 => scan_end.prop_map(|(end, lag)| Step::EndScan(end, lag)),
        3 => select(vec![ms(300), secs(1), secs(3), secs(40), secs(70), secs(700)]).prop_map(Step::Wait),
    ]
}

#[test]
fn no_lookup_that_begins_after_a_create_is_told_by_the_guards_that_the_key_is_missing() {
    play(select(vec![Setup::Announced(secs(0)), Setup::Announced(secs(2))]), step());
}

#[test]
fn with_a_confirm_query_no_lookup_that_begins_after_any_commit_is_told_that_the_key_is_missing() {
    play(Just(Setup::Confirmed), step_with_silent_writers());
}

#[test]
fn with_a_confirm_query_and_no_filter_no_lookup_is_told_that_a_committed_key_is_missing() {
    play(Just(Setup::ConfirmedWithoutFilter), step_with_silent_writers());
}

#[test]
fn on_a_busy_table_no_lookup_is_told_that_a_committed_key_is_missing() {
    let steps = prop_oneof![40 => step_with_silent_writers(), 1 => Just(Step::Crowd)];
    play(Just(Setup::ConfirmedAndBusy), steps);
}

fn play(setups: impl Strategy<Value = Setup>, step: impl Strategy<Value = Step>) {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..ProptestConfig::with_cases(200)
    };
    let cases = (setups, prop::collection::vec(step, 0..300));
    let seen = RefCell::new(BTreeMap::<_, u64>::new());

    let result = TestRunner::new(config).run(&cases, |(setup, steps)| {
        // The crate draws its jitter from this thread's generator.
        fastrand::seed(1);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let events = runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut world = World::new(setup).await;
            for step in steps {
                world.take(step).await;
            }
            world.finish().await
        });
        for (event, count) in events {
            *seen.borrow_mut().entry(event).or_default() += count;
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));

    // Guards that passed everything would keep the promise too.
    let seen = seen.into_inner();
    println!("{seen:?}");
    assert!(seen.values().all(|&count| count >= 20), "too few of some kind: {seen:?}");
}
