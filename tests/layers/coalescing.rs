//! Concurrent lookups of one key.

use futures::FutureExt;
use tokio::time::sleep;
use tower_miss_guard::{Keyspace, PassReason};

use crate::support::app::{Find, all_answer, users};
use crate::support::table::{Down, Fault, Table};
use crate::support::time::{ms, secs, timed};

/// Row 1 exists, and a query takes 100 ms.
fn slow_table() -> (Keyspace<u64>, Table, Find) {
    let (users, table) = (users().start().unwrap(), Table::with([1]).with_lookup_time(ms(100)));
    let find = table.behind(&users);
    (users, table, find)
}

#[tokio::test(start_paused = true)]
async fn concurrent_lookups_of_an_absent_key_make_one_query() {
    let (users, table, find) = slow_table();
    let ((), took) = timed(all_answer(find.begin_many(7, 100).await, None)).await;

    let total = users.report().total;
    assert_eq!((table.lookups(), total.empty_hits, total.coalesced), (1, 1, 99));
    assert_eq!(took, ms(100));
}

#[tokio::test(start_paused = true)]
async fn lookups_of_different_keys_do_not_wait_for_each_other() {
    let (_, table, find) = slow_table();
    table.spoil_next_lookup(Fault::Hangs);
    let _stuck = find.begin(7).await;
    assert_eq!(timed(find.finds(8)).await, (false, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_cold_burst_on_an_existing_key_takes_two_queries_time() {
    let (_, table, find) = slow_table();
    let ((), took) = timed(all_answer(find.begin_many(1, 100).await, Some(1))).await;
    assert_eq!((took, table.lookups()), (ms(200), 100));
}

#[tokio::test(start_paused = true)]
async fn steady_traffic_on_an_existing_key_never_waits() {
    let (_, _, find) = slow_table();
    assert!(find.finds(1).await);

    let mut lookups = Vec::new();
    for _ in 0..200 {
        lookups.push(tokio::spawn(timed(find.answer(1))));
        sleep(ms(7)).await;
    }
    for lookup in lookups {
        assert_eq!(lookup.await.unwrap(), (Ok(Some(1)), ms(100)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_key_is_coalesced_again_once_its_absence_has_been_seen() {
    let (_, table, find) = slow_table();
    all_answer(find.begin_many(1, 3).await, Some(1)).await;
    table.delete(1);
    // The first lookup skips the guards, as the key was found lately.
    assert!(!find.finds(1).await && !find.finds(1).await);
    sleep(secs(60)).await;

    let before = table.lookups();
    all_answer(find.begin_many(1, 10).await, None).await;
    assert_eq!(table.lookups() - before, 1);
}

#[tokio::test(start_paused = true)]
async fn waiters_get_their_own_answers_at_once_when_the_leader_fails_panics_or_is_dropped() {
    for fault in [Fault::Fails, Fault::Panics, Fault::Hangs] {
        for (id, row) in [(1, Some(1)), (7, None)] {
            let (users, table, find) = slow_table();
            table.spoil_next_lookup(fault);
            let leader = find.begin(id).await;
            let waiters = find.begin_many(id, 10).await;
            assert_eq!(table.lookups(), 1);

            match fault {
                Fault::Fails => assert_eq!(leader.await.unwrap(), Err(Down)),
                Fault::Panics => assert!(leader.await.unwrap_err().is_panic()),
                _ => leader.abort(),
            }
            assert_eq!(users.report().negative_cache.stored, 0, "{fault:?}");
            let ((), took) = timed(all_answer(waiters, row)).await;
            assert_eq!((took, table.lookups()), (ms(100), 11), "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_waiter_does_not_disturb_the_others() {
    let (_, table, find) = slow_table();
    let mut lookups = find.begin_many(7, 5).await;
    lookups.remove(1).abort();
    all_answer(lookups, None).await;
    assert_eq!(table.lookups(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gives_a_stuck_leader_up_at_the_wait_limit() {
    for (users, limit) in [(users(), secs(2)), (users().max_wait(ms(300)), ms(300))] {
        let (users, table) = (users.start().unwrap(), Table::with([1]));
        let find = table.behind(&users);
        table.spoil_next_lookup(Fault::Hangs);
        let _stuck = find.begin(1).await;

        assert_eq!(timed(find.finds(1)).await, (true, limit));
        assert_eq!(timed(find.finds(1)).await, (true, secs(0)));
        assert_eq!(users.report().negative_cache.passed, [(PassReason::StorageSlow, 1)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn lookups_beyond_the_table_of_flights_pass_through_and_dropped_ones_free_their_places() {
    const PLACES: u64 = 65_536;
    let (users, table, find) = slow_table();
    let turned_away = || users.report().negative_cache.passed[&PassReason::StorageSlow];

    let mut flights: Vec<_> = (0..PLACES + 100).map(|id| find.answer(id).boxed()).collect();
    assert!(flights.iter_mut().all(|flight| flight.now_or_never().is_none()));
    assert_eq!(table.lookups() as u64, PLACES + 100);
    let when_full = turned_away();
    assert!(when_full >= 100);

    drop(flights);
    for id in 2..100 {
        assert_eq!(timed(find.finds(id)).await, (false, ms(100)));
    }
    assert_eq!(turned_away(), when_full);
}
