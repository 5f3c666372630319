//! What a keyspace leaves behind, and how it behaves away from its runtime.

use std::future::pending;
use std::sync::Arc;

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::sleep;
use tower_miss_guard::{BoxError, Filter, KeySink, KeyspaceBuilder, NewKeys, RebuildError};

use crate::support::app::{filter_of, users};
use crate::support::table::{Fault, Table};
use crate::support::time::secs;

/// Its scan never ends. It and its query hold a clone of `pool` for as long as they live.
fn endlessly_scanned(pool: &Arc<()>) -> KeyspaceBuilder<u64> {
    let (for_scan, for_query) = (pool.clone(), pool.clone());
    let scan = move |sink: KeySink<u64>| {
        let held = (for_scan.clone(), sink);
        async move {
            let _held = held;
            pending::<Result<(), BoxError>>().await
        }
    };
    let existing = move |_| {
        let _held = &for_query;
        async { Ok::<_, BoxError>(Vec::new()) }
    };
    users().confirm(existing).filter(Filter::bloom(scan, NewKeys::Confirmed))
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn background_work_stops_with_the_last_handle_or_service() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let pool = Arc::new(());
    let users = endlessly_scanned(&pool).start().unwrap();
    let (find, mut alarm, rebuild) =
        (Table::default().behind(&users), users.alarm(), users.rebuild());
    sleep(secs(5)).await;
    let running = tasks();

    drop(users);
    sleep(secs(5)).await;
    assert!(running > 0 && tasks() == running);

    drop(find);
    sleep(secs(5)).await;
    assert_eq!((tasks(), Arc::strong_count(&pool)), (0, 1));
    assert!(matches!(rebuild.await, Err(RebuildError::Stopped)));
    assert!(alarm.changed().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_with_nothing_to_scan_is_ready_and_cannot_be_rebuilt() {
    for users in [users(), users().filter(filter_of([1]))] {
        let users = users.start().unwrap();
        assert_eq!(users.ready().now_or_never(), Some(()));
        assert!(matches!(users.rebuild().await, Err(RebuildError::NoSource)));
    }
}

#[test]
fn the_layers_answer_outside_any_runtime_and_wait_for_no_one_there() {
    let users = runtime().block_on(async { users().filter(filter_of([1, 2])).start().unwrap() });
    let table = Table::with([1]);
    let find = table.behind(&users);

    table.spoil_next_lookup(Fault::Hangs);
    let mut stuck = find.answer(1).boxed();
    assert!((&mut stuck).now_or_never().is_none());
    for (id, row) in [(1, Some(1)), (2, None), (2, None), (3, None)] {
        assert_eq!(find.answer(id).now_or_never(), Some(Ok(row)));
    }
    assert_eq!(table.lookups(), 3);

    table.insert(3);
    assert_eq!(users.created(&3).now_or_never(), Some(Ok(())));
    assert_eq!(find.answer(3).now_or_never(), Some(Ok(Some(3))));
}
