//! A confirm query in front of a tonic service.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, OnceLock};

use futures::future::join_all;
use tonic::Code;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

use crate::backend::{EXISTING, by_id};
use crate::loopback::{Client, Directory};

#[tokio::test]
async fn missing_ids_stay_off_the_handler_and_a_record_that_nobody_announced_is_served() {
    let table = Arc::new(OnceLock::<Directory>::new());
    let queried = table.clone();
    let existing = move |mut ids: Vec<u64>| {
        ids.retain(|&id| queried.get().unwrap().holds(id));
        ready(Ok::<_, Infallible>(ids))
    };
    let filter = Filter::bloom(Source::keys([EXISTING]), NewKeys::Confirmed);
    let filter = filter.false_positive_rate(1e-9);
    let users = Keyspace::builder("users").confirm(existing).filter(filter).start().unwrap();
    let directory = table.get_or_init(|| Directory::new(&users));
    let client = Client::of(directory.serve(by_id()));

    let codes = join_all((100..300).map(|id| client.code(id))).await;
    assert_eq!(codes, [Code::NotFound; 200]);
    let report = users.report();
    let checks = report.filter.unwrap().checked;
    assert_eq!((directory.lookups() as u64, report.total.rejected), (checks, 200 - checks));
    assert!(checks < 200);

    directory.insert(100);
    directory.insert(101);
    assert_eq!(client.code(100).await, Code::Ok);
    assert_eq!(client.gzipping().code(101).await, Code::Ok);
}
