//! Ten misses a second go to the handler in place of the query.

use std::convert::Infallible;

use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};
use tower_miss_guard::{BloomGuardLayer, HitRateLayer, NegativeCacheLayer, plain};

use crate::support::table::Table;
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn while_misses_are_rare_the_handler_answers_them_all_and_the_query_is_not_called() {
    let table = Table::with([1_u64]);
    let app = table.checked();
    for id in 1000..1600 {
        assert!(!app.finds(id).await);
        sleep(ms(100)).await;
    }
    assert_eq!((table.lookups(), app.confirm_health().checked, table.queries()), (600, 600, 0));
}

#[tokio::test(start_paused = true)]
async fn checks_overlap() {
    let table = Table::with([1_u64]);
    let app = table.checked();
    table.state().lookup_time = ms(1000);
    let began = Instant::now();
    app.flood(5, 10..15).await;
    assert_eq!((app.confirm_health().checked, table.queries(), began.elapsed()), (5, 0, ms(1000)));
}

#[tokio::test(start_paused = true)]
async fn a_flood_gets_ten_checks_a_second_however_long_the_calm_before_it() {
    let table = Table::with([1_u64]);
    let app = table.checked();
    sleep(ms(600_000)).await;
    let began = Instant::now();
    app.flood(20, 1000..11_000).await;
    let due = began.elapsed().as_millis() as usize / 100;
    assert!((due..=due + 10).contains(&table.lookups()), "{} of {due}", table.lookups());
}

#[tokio::test(start_paused = true)]
async fn a_row_committed_while_its_check_runs_is_no_fault() {
    let table = Table::with([1_u64]);
    let app = table.checked();
    table.state().lookup_time = ms(100);
    table.state().lookups_read_last = true;
    let checked = tokio::spawn(app.finds(7));
    sleep(ms(50)).await;
    table.insert(7);
    assert!(checked.await.unwrap());
    sleep(ms(5000)).await;
    let health = app.confirm_health();
    assert_eq!((health.checked, health.disagreements, health.available), (1, 0, true));
    assert_eq!(table.state().batches, [[7]]);
}

#[tokio::test(start_paused = true)]
async fn a_check_gets_through_layers_that_are_stacked_by_hand_and_counts_once() {
    let table = Table::with([1_u64]);
    let users = table.checked().users;
    let find = ServiceBuilder::new()
        .layer(HitRateLayer::new(&users, plain::option()))
        .layer(BloomGuardLayer::new(&users, plain::option()))
        .layer(NegativeCacheLayer::new(&users, plain::option()))
        .service_fn(async |id| Ok::<_, Infallible>(Some(id).filter(|&id| id == 7)));
    for _ in 0..9 {
        assert_eq!(find.clone().oneshot(8).await, Ok(None));
    }
    assert_eq!(find.clone().oneshot(7).await, Ok(Some(7)));
    sleep(ms(1)).await;
    let health = users.report().confirm.unwrap();
    assert_eq!((health.checked, health.disagreements, health.trusted), (10, 1, false));
}
