//! A query that is slow or wrong during one caller's flood, and the callers beside it.

use axum::Router;
use futures::future::join_all;
use tokio::time::sleep;
use tower_miss_guard::{Filter, Keyspace};

use crate::support::site::Site;
use crate::support::table::{Fault, Table};
use crate::support::time::ms;

const FLOODER: u8 = 0;

/// The flooder has asked for rows that were deleted, and the query has just proved itself.
async fn site(table: &Table<u64>, filter: Filter<u64>) -> (Site, Keyspace<u64>) {
    let users = table.confirmed().filter(filter).start().unwrap();
    let guard = users.path("id").existence_is_public();
    let site = Site(Router::new().route("/users/{id}", guard.guard(table.show())));
    table.state().rows.retain(|&id| id == 1);
    for id in 2..=20 {
        assert_eq!(site.get(FLOODER, id).await.0, 404);
    }
    assert!(!users.may_exist(&999).await);
    table.state().lookups.clear();
    (site, users)
}

#[tokio::test(start_paused = true)]
async fn a_flooder_waits_for_a_slow_query_and_others_go_round_it_at_once_when_it_is_behind() {
    let table = Table::with(1..=20);
    let (site, users) = site(&table, table.filter()).await;
    table.state().query_time = ms(1500);
    table.state().rows.extend([100, 101]);
    let later = async |caller, id| {
        sleep(ms(600)).await;
        site.get(caller, id).await
    };
    let answers = tokio::join!(site.get(FLOODER, 1000), later(2, 101), async {
        sleep(ms(1)).await;
        site.get(1, 100).await
    });
    assert_eq!(answers, ((404, ms(1500)), (200, ms(0)), (200, ms(500))));
    assert_eq!(table.state().lookups, [100, 101]);
    let health = users.report().confirm.unwrap();
    assert!(health.available && health.failures == 0, "slow is not broken");

    table.state().query_time = ms(0);
    assert_eq!((site.get(3, 1001).await.0, table.lookups()), (404, 2), "it has caught up");
}

#[tokio::test(start_paused = true)]
async fn a_flooders_wait_ends_at_max_wait_and_leads_to_the_miss_limit() {
    let table = Table::with(1..=20);
    let (site, users) = site(&table, table.filter()).await;
    table.state().query_fault = Some(Fault::Hangs);
    table.state().lookup_time = ms(100);
    let flood = join_all((1000..1200).map(|id| site.get(FLOODER, id)));
    tokio::join!(flood, async {
        sleep(ms(1999)).await;
        assert_eq!((users.report().confirm.unwrap().waiting, table.lookups()), (200, 0));
        sleep(ms(2)).await;
        assert_eq!((users.report().limit.waiting, table.lookups()), (168, 32));
    });
}

#[tokio::test(start_paused = true)]
async fn a_query_that_hangs_in_a_comparison_is_behind_too() {
    let table = Table::with(1..=20);
    let (site, _users) = site(&table, table.checked_filter()).await;
    table.state().query_fault = Some(Fault::Hangs);
    table.state().rows.extend(100..200);
    assert_eq!(site.get(1, 100).await, (200, ms(0)));
    sleep(ms(600)).await;
    for id in 101..200 {
        assert_eq!(site.get(1, id).await, (200, ms(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_leaves_checks_for_a_caller_whose_rows_the_query_cannot_see() {
    let table = Table::with(1..=20);
    let (site, users) = site(&table, table.checked_filter()).await;
    table.state().is_visible = |&id| id < 100;
    table.state().query_time = ms(1);
    table.insert(100);
    for id in 1000..3050 {
        assert_eq!(site.get(FLOODER, id).await.0, 404);
    }
    assert!(table.lookups() < 30);
    assert_eq!(site.get(1, 100).await.0, 200);
    sleep(ms(2)).await;
    assert!(!users.report().confirm.unwrap().trusted);
}
