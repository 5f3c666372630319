//! `find`, `find_shared`, `find_many`, `existing` and `may_exist`.

use futures::FutureExt;
use futures::future::join_all;
use tokio::time::sleep;
use tower_miss_guard::{BoxError, Filter, KeySink, Keyspace, Mode, NewKeys};

use crate::support::Logs;
use crate::support::table::{Down, Table};
use crate::support::time::ms;

async fn load(table: &Table<u64>, users: &Keyspace<u64>, ids: &[u64]) -> Vec<u64> {
    let load = async |ids: Vec<u64>| {
        let mut rows = Vec::new();
        for id in ids {
            rows.extend(table.get(id).await?);
        }
        Ok::<_, Down>(rows)
    };
    users.find_many(ids.to_vec(), load, |&id| id).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn find_takes_a_closure_that_borrows_on_a_spawned_task_and_counts_each_end() {
    let table = Table::with([1_u64]);
    let (users, rows) = (table.filtered().users, table.clone());
    let counted = users.clone();
    let task = tokio::spawn(async move {
        let mut asked = Vec::new();
        for id in [1, 7] {
            let found = users.find(&id, async || {
                asked.push(id);
                rows.get(id).await
            });
            assert_eq!(found.await, Ok((id == 1).then_some(id)));
        }
        assert_eq!(users.find(&1, async || Err::<Option<()>, _>("down")).await, Err("down"));
        assert!(users.find(&8, async || rows.get(8).await).now_or_never().is_none());
        asked
    });
    assert_eq!(task.await.unwrap(), [1]);
    let total = counted.report().total;
    assert_eq!(
        [total.calls, total.storage_hits, total.rejected, total.errors, total.cancelled],
        [4, 1, 1, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn what_one_caller_of_find_cannot_see_is_hidden_from_no_other() {
    let table = Table::with([7_u64]);
    for users in [Keyspace::builder("users"), table.confirmed()] {
        let users = users.start().unwrap();
        for may_see in [false, false, true] {
            let row = may_see.then_some(7);
            assert_eq!(users.find(&7, async || Ok::<_, ()>(row)).await, Ok(row));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn find_shared_remembers_an_absence_for_its_own_line_until_the_key_is_created() {
    let (table, users) = (Table::with([]), Keyspace::<u64>::builder("users").start().unwrap());
    let find = async || users.find_shared(&7, || table.get(7)).await.unwrap();
    assert_eq!((find().await, find().await, table.lookups()), (None, None, 1));
    assert_eq!(
        users.find_shared(&7, async || Ok::<_, ()>(Some("another question"))).await,
        Ok(Some("another question"))
    );
    table.insert(7);
    users.created(&7).await.unwrap();
    assert_eq!(find().await, Some(7));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_list_goes_to_the_query_whole_and_loses_its_missing_keys_with_or_without_a_filter() {
    // A proof if the scan gave a key, then the list, and then what is left of it.
    for (has_filter, sizes) in [(true, &[1, 802, 801][..]), (false, &[803, 801])] {
        let table = Table::with([1_u64, 2]);
        let users = table.confirmed().max_wait(ms(60_000));
        let app = table.serve(if has_filter { users.filter(table.filter()) } else { users });
        table.insert(3);
        assert_eq!(app.users.existing([3, 9, 1, 1].into_iter().chain(100..900)).await, [3, 1, 1]);
        assert_eq!((&*table.batch_sizes(), app.users.report().total.rejected), (sizes, 801));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_list_with_a_key_that_exists_proves_the_query_and_draws_no_warning() {
    let (logs, table) = (Logs::capture(), Table::with([7_u64]));
    let users = table.confirmed().start().unwrap();
    assert_eq!(users.existing([7, 4004]).await, [7]);
    assert_eq!(logs.text(), "");
}

#[tokio::test(start_paused = true)]
async fn no_direct_call_drops_a_key_on_the_word_of_a_query_that_has_returned_none() {
    let table = Table::with([1_u64, 2]);
    table.state().is_visible = |_| false;
    let users = table.filtered().users;
    for _ in 0..3 {
        assert_eq!(users.existing([1, 2]).await, [1, 2]);
        assert!(users.may_exist(&1).await);
        sleep(ms(700)).await;
    }
    assert_eq!(load(&table, &users, &[1]).await, [1]);
    assert_eq!(users.find(&2, || table.get(2)).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_list_waits_for_a_slow_query_since_no_limit_would_hold_it_back() {
    let table = Table::with([1_u64]);
    let users = table.filtered().users;
    table.state().query_time = ms(700);
    assert_eq!(load(&table, &users, &[7, 8]).await, [0; 0]);
    assert_eq!(table.lookups(), 0);
}

#[tokio::test(start_paused = true)]
async fn lists_that_overlap_are_paced_and_one_callers_lists_are_not() {
    for (callers, most_queries) in [(64, 100), (1, 1000)] {
        let table = Table::with([1_u64]);
        let users = table.filtered().users;
        table.state().query_time = ms(1);
        let ask = async |caller: u64| {
            for _ in 0..1100 / callers.min(8) {
                assert_eq!(load(&table, &users, &[100 + caller, 200 + caller]).await, [0; 0]);
            }
        };
        join_all((0..callers).map(ask)).await;
        assert_eq!(table.most_queries_in_a_second(), most_queries, "{callers}");
    }
}

#[tokio::test(start_paused = true)]
async fn find_many_counts_what_was_loaded_and_loads_nothing_if_nothing_is_left() {
    let table = Table::with([1_u64, 2]);
    let users = table.filtered().users;
    table.delete(2);
    assert_eq!(load(&table, &users, &[1, 2, 3]).await, [1]);
    let total = users.report().total;
    assert_eq!([total.storage_hits, total.empty_hits, total.rejected], [1, 1, 1]);
    let found =
        users.find_many([2, 3], async |_| Err::<Vec<u64>, _>("storage was asked"), |&id| id);
    assert_eq!(found.await, Ok(Vec::new()));
}

async fn announced() -> Keyspace<u64> {
    let scan = async |mut sink: KeySink<u64>| {
        sink.push(&1).await;
        Ok::<_, BoxError>(())
    };
    let users =
        Keyspace::builder("users").filter(Filter::bloom(scan, NewKeys::Announced)).start().unwrap();
    users.ready().await;
    users
}

#[tokio::test(start_paused = true)]
async fn each_direct_call_checks_a_key_that_is_rejected_a_second_time() {
    let (table, users) = (Table::with(1..=4_u64), announced().await);
    for found in [false, true, true] {
        assert_eq!(users.find(&2, || table.get(2)).await, Ok(found.then_some(2)));
    }
    sleep(ms(100)).await;
    for found in [0, 1, 1] {
        assert_eq!(load(&table, &users, &[3]).await.len(), found);
    }
    sleep(ms(100)).await;
    for kept in [0, 1] {
        assert_eq!(users.existing([4]).await.len(), kept);
    }
}

#[tokio::test(start_paused = true)]
async fn in_shadow_and_off_no_direct_call_drops_a_key() {
    for mode in [Mode::Shadow, Mode::Off] {
        let table = Table::with([1_u64]);
        for users in
            [announced().await, table.filtered().users, table.serve(table.confirmed()).users]
        {
            assert_eq!(users.find(&1, || table.get(1)).await, Ok(Some(1)));
            let find_shared = async || users.find_shared(&7, || table.get(7)).await.unwrap();
            assert_eq!((find_shared().await, users.may_exist(&7).await), (None, false));

            users.set_mode(mode);
            let before = table.lookups();
            find_shared().await;
            users.find(&7, || table.get(7)).await.unwrap();
            load(&table, &users, &[7]).await;
            assert_eq!(table.lookups() - before, 3, "{mode}");
            assert!(users.may_exist(&7).await && users.existing([7, 8]).await == [7, 8], "{mode}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn may_exist_does_not_arm_the_miss_limit_and_rejected_lookups_do() {
    let table: Table<u64> = Table::with([1, 2]).with_lookup_time(ms(50));
    let users: Keyspace<u64> = table.filtered().users;
    // This shows the limit what a miss costs.
    table.delete(2);
    assert_eq!(users.find(&2, || table.get(2)).await, Ok(None));

    let ids: Vec<u64> = (100..300).collect();
    assert!(!join_all(ids.iter().map(|id| users.may_exist(id))).await.contains(&true));
    assert!(!users.report().limit.armed);

    join_all(ids.iter().map(|id| users.find(id, || table.get(*id)))).await;
    assert!(users.report().limit.armed);
}
