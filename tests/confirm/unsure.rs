//! A query's third answer for a key.

use std::convert::Infallible;

use futures::future::join_all;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_miss_guard::{Caller, Confirmation, Keyspace, PassReason, plain};

use crate::support::table::{Down, Table};
use crate::support::time::{ms, secs};

/// The query cannot ask about odd ids above 100.
fn keyspace(table: &Table<u64>) -> Keyspace<u64> {
    let rows: Table<u64> = table.clone();
    let query = move |ids: Vec<u64>| {
        let (unsure, mut existing): (Vec<u64>, Vec<u64>) =
            ids.into_iter().partition(|id| *id > 100 && id % 2 == 1);
        existing.retain(|id| rows.state().rows.contains(id));
        async { Ok::<_, Infallible>(Confirmation { existing, unsure }) }
    };
    Keyspace::builder("users").confirm_or_unsure(query).filter(table.filter()).start().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_unsure_key_is_not_rejected_and_the_rest_of_its_batch_is() {
    let table: Table<u64> = Table::with([1]);
    let users: Keyspace<u64> = keyspace(&table);
    table.insert(1001);
    assert_eq!(table.behind(&users).flood(10, 1000..1010).await, 1);
    assert_eq!(table.lookups(), 5);
    sleep(secs(1)).await;
    let health = users.report().confirm.unwrap();
    assert_eq!((health.passed[&PassReason::ConfirmFailed], health.disagreements), (5, 0));
    assert!(health.available);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_unsure_keys_from_many_addresses_waits_in_the_limit() {
    let table: Table<u64> = Table::with([1]).with_lookup_time(ms(100));
    let users: Keyspace<u64> = keyspace(&table);
    let from_new_address = |id: &u64| {
        Some(Caller::address(std::net::Ipv4Addr::from_bits(0x2000_0000 + *id as u32).into()))
    };
    let lookup = plain::option().refuse_with(|| Down).caller_from(from_new_address);
    let find = users.protect(lookup).layer(table.clone());
    let wave =
        |first: u64| join_all((first..first + 400).step_by(2).map(|id| find.clone().oneshot(id)));
    wave(1001).await;
    wave(2001).await;
    let report = users.report();
    assert!(report.limit.waited > 50, "{:?}", report.limit);
    assert_eq!(report.filter.unwrap().recent_keys, 0);
}
