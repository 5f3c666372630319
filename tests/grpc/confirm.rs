//! A confirm query in front of a tonic service.

use futures::future::join_all;
use tonic::Code;
use tower_miss_guard::Keyspace;

use crate::backend::{EXISTING, by_id};
use crate::loopback::{Client, Directory};
use crate::support::table::Table;

#[tokio::test]
async fn missing_ids_stay_off_the_handler_and_a_record_that_nobody_announced_is_served() {
    let table: Table = Table::with([EXISTING]);
    let users: Keyspace<u64> = table.checked().users;
    let client = Client::of(Directory::over(&table, &users).serve(by_id()));

    let codes = join_all((100..300).map(|id| client.code(id))).await;
    assert_eq!(codes, [Code::NotFound; 200]);
    let report = users.report();
    let checks = report.filter.unwrap().checked;
    assert_eq!((table.lookups() as u64, report.total.rejected), (checks, 200 - checks));
    assert!(checks < 200);

    table.insert(100);
    table.insert(101);
    assert_eq!(client.code(100).await, Code::Ok);
    assert_eq!(client.gzipping().code(101).await, Code::Ok);
}
