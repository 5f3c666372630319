//! Creates that race lookups, and the other ways in which an absence ends early.

use std::convert::Infallible;

use tokio::time::{sleep, timeout};
use tower_miss_guard::{Announcement, Keyspace, NotStored, PassReason};

use crate::support::MayExistNow;
use crate::support::app::{filter_of, users};
use crate::support::table::{Down, Table};
use crate::support::time::{ms, secs};

type Announce = fn(&Keyspace<u64>) -> Announcement;

const WAYS_TO_ANNOUNCE_7: [(&str, Announce); 4] = [
    ("created", |users| users.created(&7)),
    ("created_all", |users| users.created_all([5, 6, 7])),
    ("invalidate", |users| users.invalidate(&7)),
    ("clear", Keyspace::clear),
];

#[tokio::test(start_paused = true)]
async fn an_announcement_ends_a_remembered_absence_before_it_is_awaited() {
    for (way, announce) in WAYS_TO_ANNOUNCE_7 {
        let (users, table) = (users().start().unwrap(), Table::default());
        let find = table.behind(&users);
        assert!(!find.finds(7).await);
        table.insert(7);
        assert!(!find.finds(7).await);

        let announcement = announce(&users);
        assert!(find.finds(7).await, "{way}");
        assert_eq!(announcement.await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_announcement_voids_a_lookup_that_has_already_read_absent() {
    for (way, announce) in WAYS_TO_ANNOUNCE_7 {
        let (users, table) = (users().start().unwrap(), Table::default().with_lookup_time(ms(100)));
        let find = table.behind(&users);
        let stale = find.begin(7).await;
        table.insert(7);
        announce(&users).await.unwrap();
        let behind_the_stale_one = find.begin(7).await;

        assert_eq!(stale.await.unwrap(), Ok(None));
        assert_eq!(behind_the_stale_one.await.unwrap(), Ok(Some(7)), "{way}");
        assert!(find.finds(7).await, "{way}");
        assert_eq!(users.report().negative_cache.not_stored, [(NotStored::Invalidated, 1)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn creating_one_key_leaves_the_other_absences_and_clear_ends_them_all() {
    let (users, table) = (users().start().unwrap(), Table::default());
    let find = table.behind(&users);
    let queries_for_others = async || {
        let before = table.lookups();
        for id in 100..200 {
            find.finds(id).await;
        }
        table.lookups() - before
    };
    assert_eq!(queries_for_others().await, 100);
    users.created(&7).await.unwrap();
    // One key in 65,536 shares a stamp with the created one.
    assert!(queries_for_others().await <= 3);
    users.clear().await.unwrap();
    assert_eq!(queries_for_others().await, 100);
    assert_eq!(queries_for_others().await, 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_create_adds_a_key_to_the_filter() {
    for (way, announce) in WAYS_TO_ANNOUNCE_7 {
        let users = users().filter(filter_of([1])).start().unwrap();
        let find = Table::with([1, 7]).behind(&users);
        announce(&users).await.unwrap();
        let admitted = way.starts_with("created");
        assert_eq!((users.may_exist_now(&7), find.finds(7).await), (admitted, admitted), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_announced_though_its_caller_hangs_up_before_or_after_the_commit() {
    for hangs_up_after in [ms(50), ms(150)] {
        for users in [users(), users().filter(filter_of([1]))] {
            let (users, table) = (users.start().unwrap(), Table::default());
            let find = table.behind(&users);
            assert!(!find.finds(7).await);
            let write = async move {
                sleep(ms(100)).await;
                table.insert(7);
                sleep(ms(100)).await;
                Ok::<_, Infallible>(7)
            };

            assert!(timeout(hangs_up_after, users.creating(write, |&id| id)).await.is_err());
            assert!(!find.finds(7).await);
            sleep(ms(200)).await;
            assert!(find.finds(7).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn creating_returns_the_writes_result_and_announces_only_a_success() {
    let users = users().filter(filter_of([1])).start().unwrap();
    assert_eq!(users.creating(async { Err::<u64, _>(Down) }, |_| 7).await, Err(Down));
    assert!(!users.may_exist_now(&7));
    assert_eq!(users.creating(async { Ok::<_, Down>("ada") }, |_| 7).await, Ok("ada"));
    assert!(users.may_exist_now(&7));
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "the write's own message")]
async fn creating_hands_a_panic_to_its_caller() {
    async fn write() -> Result<u64, Down> {
        panic!("the write's own message")
    }
    let _ = users().start().unwrap().creating(write(), |&id| id).await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_off_keeps_a_lagging_replicas_answer_from_being_remembered() {
    for (way, announce) in WAYS_TO_ANNOUNCE_7 {
        for (hold_off, found) in [(secs(2), true), (secs(0), false)] {
            let (users, table) = (
                users().negative_ttl(secs(60)).hold_off(hold_off).start().unwrap(),
                Table::default(),
            );
            let find = table.behind(&users);
            table.insert_lagging(7, secs(1));
            announce(&users).await.unwrap();

            assert!(!find.finds(7).await);
            sleep(ms(1500)).await;
            assert_eq!(find.finds(7).await, found, "{way} with a hold-off of {hold_off:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_begins_in_the_hold_off_and_ends_after_it_stores_nothing() {
    let users = users().hold_off(secs(2)).start().unwrap();
    let table = Table::default().with_lookup_time(secs(3));
    let find = table.behind(&users);
    table.insert_lagging(7, secs(1));
    users.created(&7).await.unwrap();

    assert!(!find.finds(7).await);
    assert!(find.finds(7).await);
}

#[tokio::test(start_paused = true)]
async fn absences_are_remembered_again_after_the_hold_off() {
    let (users, table) = (users().hold_off(secs(2)).start().unwrap(), Table::default());
    let find = table.behind(&users);
    users.invalidate(&7).await.unwrap();

    for (wait, queries) in [(ms(0), 1), (ms(1999), 2), (ms(1), 3), (ms(0), 3)] {
        sleep(wait).await;
        find.finds(7).await;
        assert_eq!(table.lookups(), queries);
    }
    assert_eq!(users.report().negative_cache.passed, [(PassReason::HeldOff, 2)].into());
}
