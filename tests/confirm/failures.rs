//! A query that fails for all keys, or for some.

use tokio::time::{Instant, sleep};

use crate::support::Logs;
use crate::support::table::{Fault, Table};
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn while_the_query_fails_nothing_is_hidden_no_wait_is_long_and_protection_returns() {
    for (fault, has_worked) in [Fault::Fails, Fault::Panics, Fault::Hangs]
        .into_iter()
        .flat_map(|fault| [(fault, true), (fault, false)])
    {
        let (logs, table) = (Logs::capture(), Table::with([1_u64]));
        let app = table.filtered();
        if has_worked {
            assert!(!app.finds(5).await);
        }
        table.state().query_fault = Some(fault);
        let began = Instant::now();
        for id in 1000.. {
            table.insert(id);
            let asked = Instant::now();
            assert!(app.finds(id).await, "{fault:?}");
            assert!(asked.elapsed() <= ms(500), "{fault:?}: waited {:?}", asked.elapsed());
            sleep(ms(10)).await;
            if began.elapsed() > ms(4000) {
                break;
            }
        }
        assert!(table.most_queries_in_a_second() <= 102, "{fault:?}");
        assert!(!app.confirm_health().available, "{fault:?} {has_worked}");
        assert!(app.confirm_health().failures > 0 && app.confirm_health().last_error.is_some());
        assert_eq!(logs.lines_with("the confirm query fails"), 1, "{fault:?} {has_worked}");

        table.state().query_fault = None;
        sleep(ms(8000)).await;
        let before = table.lookups();
        assert!(!app.finds(7).await && table.lookups() == before, "{fault:?}");
        assert!(app.confirm_health().available && logs.lines_with("works again") == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_has_never_worked_is_unavailable_between_requests_too() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().query_fault = Some(Fault::Fails);
    app.flood(1, 10..30).await;
    sleep(ms(600_000)).await;
    assert!(!app.confirm_health().available);
}

#[tokio::test(start_paused = true)]
async fn protection_returns_even_if_the_key_that_proofs_use_has_come_to_fail() {
    let table = Table::with([1_u64, 2]);
    let app = table.filtered();
    assert!(!app.finds(5).await);
    assert_eq!(table.state().batches[0][0], 1);
    table.state().is_refused = |&id| id == 1;
    for id in 10..20 {
        sleep(ms(1000)).await;
        assert!(!app.finds(id).await);
    }
    assert_eq!((table.lookups(), app.confirm_health().failures), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_long_outage_is_noticed_with_no_request() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    app.finds(5).await;
    table.state().query_fault = Some(Fault::Fails);
    app.finds(6).await;
    sleep(ms(100_000)).await;
    assert!(!app.confirm_health().available);
    table.state().query_fault = None;
    sleep(ms(60_001)).await;
    assert!(app.confirm_health().available);
}

#[tokio::test(start_paused = true)]
async fn retries_slow_down_to_about_one_a_minute_until_a_request_asks_the_query() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().query_fault = Some(Fault::Fails);
    app.finds(5).await;
    sleep(ms(3_600_000)).await;
    let starts: Vec<Instant> = table.state().query_starts.clone();
    let gaps: Vec<u64> = starts.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(gaps[..5], [1; 5]);
    assert!(gaps[10..].iter().all(|gap| (45..=60).contains(gap)), "{:?}", &gaps[..20]);

    app.finds(6).await;
    table.state().query_fault = None;
    sleep(ms(1001)).await;
    assert!(app.confirm_health().available);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_in_a_timeout_counts_towards_the_mean() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().query_fault = Some(Fault::Hangs);
    app.finds(7).await;
    assert_eq!(app.confirm_health().mean_wait_seconds, 0.5);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fails_the_query_costs_its_own_batch_and_no_other() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().is_refused = |&id| id == 13;
    assert_eq!((app.flood(10, 10..1010).await, table.lookups()), (0, 10));
    assert!(app.confirm_health().available);
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_the_query_absorbs_arms_the_limit_for_when_the_query_fails() {
    let table = Table::with([1_u64]).with_lookup_time(ms(10));
    let app = table.checked();
    app.flood(1, 1000..1005).await;
    assert!(!app.users.report().limit.armed);
    app.flood(50, 2000..2500).await;
    assert!(app.users.report().limit.armed && table.lookups() < 20);
}

#[tokio::test(start_paused = true)]
async fn one_long_list_of_missing_keys_does_not_arm_the_limit() {
    let table = Table::with([1_u64]).with_lookup_time(ms(10));
    let app = table.checked();
    app.flood(1, 1000..1005).await;
    assert!(app.users.existing(2000..3000).await.is_empty());
    assert!(!app.users.report().limit.armed);
}

#[tokio::test(start_paused = true)]
async fn requests_that_hang_up_while_they_wait_for_the_query_are_not_taken_for_failing_storage() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    let alarm = app.users.alarm();
    for id in 1000..1200 {
        assert!(futures::FutureExt::now_or_never(app.finds(id)).is_none());
    }
    sleep(ms(5000)).await;
    assert_eq!(app.users.report().total.cancelled, 200);
    assert!(!alarm.has_changed().unwrap());
}

#[test]
fn once_the_keyspaces_runtime_has_gone_requests_reach_the_handler() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let table = Table::with([1_u64]);
    let app = runtime().block_on(async { table.filtered() });
    table.insert(7);
    assert!(runtime().block_on(app.finds(7)));
}
