//! What storage sees of a flood, and the bounds on waiting.

use std::future::pending;

use futures::FutureExt;
use tokio::time::{Instant, sleep};
use tower_miss_guard::{BoxError, Filter, NewKeys, PassReason};

use crate::support::table::Table;
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn a_flood_at_full_speed_costs_110_statements_a_second_and_two_for_each_thousand_requests() {
    for clients in [64, 1000] {
        let table = Table::with(1..=1000_u64);
        let app = table.checked();
        table.state().query_time = ms(1);
        table.state().lookup_time = ms(1);
        let began = Instant::now();
        assert_eq!(app.flood(clients, 10_000..30_000).await, 0);
        let (statements, took) = (table.queries() + table.lookups(), began.elapsed());
        let allowed = (110.0 * took.as_secs_f64()) as usize + 20_000 / 500;
        println!("{statements} statements in {took:?}, where {allowed} are allowed");
        assert!(statements <= allowed);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_usable_filter_a_flood_is_screened_and_a_calm_is_not() {
    for is_scanning in [false, true] {
        let table = Table::with(1..=1000_u64);
        let endless = Filter::bloom(|_| pending::<Result<(), BoxError>>(), NewKeys::Confirmed);
        let app = table.serve(if is_scanning {
            table.confirmed().filter(endless)
        } else {
            table.confirmed()
        });
        for id in 1..300 {
            app.finds(if id % 10 == 0 { id + 2000 } else { id }).await;
            sleep(ms(20)).await;
        }
        assert_eq!((table.queries(), table.lookups()), (0, 299));

        app.flood(50, 10_000..30_000).await;
        let unchecked = table.lookups() - 299 - app.confirm_health().checked as usize;
        assert!(unchecked <= 10, "{unchecked} lookups");
        assert_eq!(app.finds(1).now_or_never(), Some(true), "a key found lately does not wait");
        assert!(app.finds(500).await);

        assert_eq!(app.flood(50, 400..500).await, 100);
        sleep(ms(10_000)).await;
        let queries = table.queries();
        assert_eq!((app.flood(50, 501..601).await, table.queries()), (100, queries), "it is over");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_filter_a_few_misses_among_many_finds_do_not_prolong_a_flood() {
    let table = Table::with(1..=10_000_u64);
    let app = table.serve(table.confirmed());
    assert!(app.finds(1).await);
    app.flood(50, 20_000..20_500).await;
    let is_screened = async |first: u64| {
        let queries = table.queries();
        assert_eq!(app.flood(20, first..first + 20).await, 20);
        table.queries() > queries
    };
    assert!(is_screened(9000).await);
    for first in (0..2400).step_by(20) {
        let ids = (first..first + 20).map(|id| if id % 10 == 0 { id + 30_000 } else { id });
        assert_eq!(app.flood(20, ids).await, 18);
        sleep(ms(100)).await;
    }
    assert!(!is_screened(9100).await);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_that_were_deleted_since_the_scan_goes_to_the_query() {
    let table = Table::with(1..=10_000_u64);
    let app = table.filtered();
    table.state().rows.retain(|&id| id == 1);
    assert_eq!(app.flood(50, 2..=10_000).await, 0);
    assert!(table.lookups() <= 10, "{} lookups", table.lookups());
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_in_bytes_and_those_that_hang_up_leave_nothing() {
    for key_bytes in [8000, 1000] {
        let (table, bound) = (Table::with([String::from("ada")]), (16 << 20) / (128 + key_bytes));
        let app = table.filtered();
        let key = |nth: usize| format!("{nth:0key_bytes$}");
        let mut requests: Vec<_> = (0..bound + 5).map(|n| Box::pin(app.finds(key(n)))).collect();
        requests.retain_mut(|request| request.now_or_never().is_none());
        assert_eq!((app.confirm_health().waiting, table.lookups()), (bound as u64, 5));
        assert_eq!(app.confirm_health().passed[&PassReason::StorageSlow], 5);

        drop(requests);
        sleep(ms(100)).await;
        assert_eq!((app.confirm_health().waiting, table.queries()), (0, 0));
        assert!(!app.finds(key(7)).await && table.lookups() == 5);
    }
}
