//! Each layer alone, and the layers in other orders.

use tower::Layer;
use tower_miss_guard::{
    BloomGuardLayer, HitRateLayer, Keyspace, Mode, NegativeCacheLayer, PassReason, plain,
};

use crate::support::Logs;
use crate::support::app::{Find, all_answer, filter_of, users};
use crate::support::table::Table;
use crate::support::time::{ms, timed};

#[derive(Clone, Copy, Debug)]
enum Part {
    HitRate,
    Filter,
    Cache,
}

use Part::{Cache, Filter, HitRate};

/// `parts` from the outside in, over row 1. The filter also holds 2, which has been deleted.
fn layered(parts: &[Part]) -> (Keyspace<u64>, Table, Find) {
    let users = users().filter(filter_of([1, 2])).start().unwrap();
    let table = Table::with([1]).with_lookup_time(ms(100));
    let find = parts.iter().rfold(Find::new(table.clone()), |Find(inner), part| match part {
        HitRate => Find::new(HitRateLayer::new(&users, plain::option()).layer(inner)),
        Filter => Find::new(BloomGuardLayer::new(&users, plain::option()).layer(inner)),
        Cache => Find::new(NegativeCacheLayer::new(&users, plain::option()).layer(inner)),
    });
    (users, table, find)
}

#[tokio::test(start_paused = true)]
async fn every_stack_absorbs_what_its_layers_can_and_serves_a_created_key() {
    // The queries for three lookups each of a deleted key and of one that never existed.
    let stacks: [(&[Part], [usize; 2]); 10] = [
        (&[HitRate], [3, 3]),
        (&[Filter], [3, 0]),
        (&[Cache], [1, 1]),
        (&[Cache, Cache], [1, 1]),
        (&[HitRate, Filter, Cache], [1, 0]),
        (&[HitRate, Cache, Filter], [1, 0]),
        (&[Filter, HitRate, Cache], [1, 0]),
        (&[Filter, Cache, HitRate], [1, 0]),
        (&[Cache, HitRate, Filter], [1, 0]),
        (&[Cache, Filter, HitRate], [1, 0]),
    ];
    for (parts, queries) in stacks {
        let (users, table, find) = layered(parts);
        assert_eq!(timed(find.finds(1)).await, (true, ms(100)), "{parts:?}");
        for (id, queries) in [2, 3].into_iter().zip(queries) {
            let before = table.lookups();
            for _ in 0..3 {
                assert!(!find.finds(id).await);
            }
            assert_eq!(table.lookups() - before, queries, "{parts:?}, key {id}");

            table.insert(id);
            users.created(&id).await.unwrap();
            assert!(find.finds(id).await, "{parts:?}, key {id}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_negative_cache_alone_coalesces() {
    let (users, table, find) = layered(&[Cache]);
    all_answer(find.begin_many(3, 10).await, None).await;
    assert_eq!((table.lookups(), users.report().total.calls), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_counts_the_replays_that_it_withholds_and_off_stores_nothing() {
    for (mode, shadowed) in [(Mode::Shadow, 2), (Mode::Off, 0)] {
        let (users, table, find) = layered(&[HitRate, Filter, Cache]);
        users.set_mode(mode);
        for _ in 0..3 {
            assert!(!find.finds(3).await);
        }
        let report = users.report();
        assert_eq!((table.lookups(), report.total.empty_hits), (3, 3), "{mode}");
        assert_eq!(report.negative_cache.shadowed, shadowed, "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bloom_guard_without_a_filter_warns_and_passes_everything() {
    let logs = Logs::capture();
    let (users, table) = (users().start().unwrap(), Table::with([1]));
    assert!(table.behind(&users).finds(1).await);
    assert_eq!(logs.text(), "");

    let find = Find::new(BloomGuardLayer::new(&users, plain::option()).layer(table.clone()));
    assert!(!find.finds(2).await);
    assert_eq!((table.lookups(), logs.lines_with("give the keyspace a `filter`")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_key_announced_while_its_rejection_is_checked_is_no_wrong_rejection() {
    let users = users().filter(filter_of([1]).check_one_in(1)).start().unwrap();
    let table = Table::with([1, 7, 8]).with_lookup_time(ms(100));
    let find = table.behind(&users);
    let health = || users.report().filter.map(|filter| (filter.wrong_rejections, filter.not_ready));

    let checked = find.begin(7).await;
    users.created(&7).await.unwrap();
    assert_eq!(checked.await.unwrap(), Ok(Some(7)));
    assert_eq!(health(), Some((0, None)));

    assert!(find.finds(8).await);
    tokio::time::sleep(ms(2100)).await;
    assert_eq!(health(), Some((1, Some(PassReason::StoodDown))));
}
