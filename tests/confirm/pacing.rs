//! How often the query is called, and with how many keys.

use tokio::time::{Instant, sleep};

use crate::support::table::Table;
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn one_client_that_misses_or_reads_its_own_new_rows_takes_at_most_twice_as_long() {
    for (has_filter, inserts) in [(true, false), (true, true), (false, false), (false, true)] {
        let table = Table::with([1_u64]);
        let app = if has_filter { table.checked() } else { table.serve(table.confirmed()) };
        assert!(app.finds(1).await);
        table.state().query_time = ms(1);
        table.state().lookup_time = ms(1);
        let began = Instant::now();
        for id in 1000..2000 {
            if inserts {
                sleep(ms(1)).await;
                table.insert(id);
            }
            assert_eq!(app.finds(id).await, inserts);
        }
        let (took, unguarded) = (began.elapsed(), ms(if inserts { 2000 } else { 1000 }));
        println!("filter {has_filter}, inserts {inserts}: {took:?}, unguarded {unguarded:?}");
        assert!(took <= unguarded * 2);
        assert!(inserts || app.users.report().total.rejected > 950);
    }
}

#[tokio::test(start_paused = true)]
async fn once_a_flood_is_over_one_client_waits_only_for_the_query_itself() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().query_time = ms(3);
    app.flood(50, 1000..2000).await;
    assert!(!app.finds(9).await);
    for id in 10..20 {
        let began = Instant::now();
        assert!(!app.finds(id).await);
        assert_eq!(began.elapsed(), ms(3));
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_overlap_share_a_hundred_calls_a_second() {
    for clients in [2, 20, 100] {
        let table = Table::with([1_u64]);
        let app = table.filtered();
        table.state().query_time = ms(1);
        assert_eq!(app.flood(clients, (1000..).take(clients * 120)).await, 0);
        assert_eq!((table.most_queries_in_a_second(), table.lookups()), (100, 0), "{clients}");
    }
}

#[tokio::test(start_paused = true)]
async fn asking_again_for_a_flood_that_mixes_in_new_rows_is_paced_too() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().rows.extend((1000..11_000).step_by(7));
    assert_eq!(app.flood(50, 1000..11_000).await, 1429);
    assert_eq!((table.most_queries_in_a_second(), table.lookups()), (100, 1429));
}

#[tokio::test(start_paused = true)]
async fn a_cap_that_the_user_set_holds_for_one_client_and_for_many() {
    for (cap, clients) in [(20, 1), (20, 10), (250, 1), (250, 10)] {
        let table = Table::with([1_u64]);
        let app = table.serve(table.confirmed().confirms_per_second(cap).filter(table.filter()));
        assert_eq!(app.flood(clients, (1000..).take(clients * 300)).await, 0);
        assert_eq!((table.most_queries_in_a_second(), table.lookups()), (cap as usize, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn full_batches_follow_each_other_at_once_and_one_key_from_many_clients_fills_none() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.state().query_time = ms(1);
    let began = Instant::now();
    app.flood(5000, 10..20_010).await;
    assert_eq!(table.batch_sizes().into_iter().max(), Some(1000));
    assert!(table.queries() <= 22 && began.elapsed() <= ms(32), "{:?}", began.elapsed());

    let (before, began) = (table.queries(), Instant::now());
    app.flood(5000, [7; 20_000]).await;
    assert!(table.state().batches[before..].iter().all(|keys| keys == &[7]));
    assert!(began.elapsed() >= ms(10) * (table.queries() - before - 1) as u32);
}

#[tokio::test(start_paused = true)]
async fn no_call_has_more_keys_than_the_user_allows() {
    for most in [1, 3, 100] {
        let table = Table::with(1..=100_u64);
        let users = table.confirmed().max_confirm_keys(most).filter(table.checked_filter());
        let app = table.serve(users);
        // The checks find these, so that the query is compared with the handler too.
        table.state().rows.extend(1000..1020);
        assert_eq!(app.flood(1000, 1000..2000).await, 20);
        assert_eq!(app.users.existing(1000..2000).await.len(), 20);
        assert_eq!((table.batch_sizes().into_iter().max(), table.lookups()), (Some(most), 20));
    }
}
