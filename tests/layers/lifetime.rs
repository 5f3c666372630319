//! How long an absence is remembered, and how many are.

use tokio::time::advance;
use tower_miss_guard::NotStored;

use crate::support::app::{Find, users};
use crate::support::table::{Fault, Table};
use crate::support::time::{ms, secs};

#[tokio::test(start_paused = true)]
async fn an_absence_lasts_its_lifetime_however_often_it_is_hit() {
    let table = Table::default();
    let find = table.behind(&users().negative_ttl(secs(10)).jitter(0.0).start().unwrap());
    assert!(!find.finds(7).await);
    table.insert(7);

    for _ in 0..99 {
        advance(ms(101)).await;
        assert!(!find.finds(7).await);
    }
    assert_eq!(table.lookups(), 1);
    advance(ms(1)).await;
    assert!(find.finds(7).await);
}

#[tokio::test(start_paused = true)]
async fn absences_made_together_expire_spread_over_the_last_tenth_of_their_lifetime() {
    let table = Table::default();
    let find = table.behind(&users().negative_ttl(secs(60)).start().unwrap());
    let expired_after = async |wait| {
        advance(wait).await;
        let before = table.lookups();
        for id in 0..1000 {
            find.finds(id).await;
        }
        table.lookups() - before
    };
    assert_eq!(expired_after(secs(0)).await, 1000);
    assert_eq!(expired_after(ms(53_999)).await, 0);

    let thirds =
        [expired_after(ms(2001)).await, expired_after(secs(2)).await, expired_after(secs(2)).await];
    // Ten standard deviations either way.
    assert!(thirds.iter().all(|third| (183..=483).contains(third)), "{thirds:?}");
    assert_eq!(thirds.iter().sum::<usize>(), 1000);
}

#[tokio::test(start_paused = true)]
async fn the_lifetime_counts_from_when_storage_was_asked() {
    let table = Table::default().with_lookup_time(secs(4));
    let find = table.behind(&users().negative_ttl(secs(10)).jitter(0.0).start().unwrap());
    assert!(!find.finds(7).await);
    table.insert(7);

    advance(ms(5999)).await;
    assert!(!find.finds(7).await);
    advance(ms(1)).await;
    assert!(find.finds(7).await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_slower_than_the_lifetime_is_not_stored() {
    let users = users().negative_ttl(secs(1)).start().unwrap();
    assert!(!Table::default().with_lookup_time(secs(2)).behind(&users).finds(7).await);

    let cache = users.report().negative_cache;
    assert_eq!((cache.entries, cache.not_stored), (0, [(NotStored::Expired, 1)].into()));
}

#[tokio::test(start_paused = true)]
async fn neither_a_record_nor_an_error_is_remembered() {
    let (users, table) = (users().start().unwrap(), Table::with([7]));
    let find = table.behind(&users);
    table.spoil_next_lookup(Fault::Fails);
    assert!(find.answer(7).await.is_err());
    assert!(find.finds(7).await);
    assert_eq!(users.report().negative_cache.entries, 0);

    table.delete(7);
    assert!(!find.finds(7).await);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_distinct_keys_stays_within_the_cap_and_spares_a_key_that_repeats() {
    const CAP: u64 = 64 * 1024;
    let (users, table) = (users().negative_max_bytes(CAP).start().unwrap(), Table::default());
    let find = table.behind(&users);

    for id in 1..=10_000 {
        find.finds(id).await;
        if id % 10 == 0 {
            find.finds(0).await;
        }
        if id % 1000 == 0 {
            let bytes = users.report().negative_cache.bytes;
            assert!((CAP / 2..=CAP).contains(&bytes), "{bytes} bytes after {id} keys");
        }
    }
    assert_eq!(table.lookups(), 10_001);
}

/// Asks for key 7 ten times a second, and returns the tenths until storage is asked again.
async fn next_lifetime(table: &Table, find: &Find) -> u64 {
    let before = table.lookups();
    for tenths in 1.. {
        advance(ms(100)).await;
        find.finds(7).await;
        if table.lookups() > before {
            return tenths;
        }
    }
    unreachable!()
}

#[tokio::test(start_paused = true)]
async fn by_default_an_absence_lasts_a_tenth_of_the_time_that_its_key_has_been_missing() {
    let table = Table::default();
    let find = table.behind(&users().jitter(0.0).start().unwrap());
    find.finds(7).await;
    let mut missing_for = 0_u64;
    while missing_for < 8000 {
        let lifetime = next_lifetime(&table, &find).await;
        assert_eq!(lifetime, missing_for.div_ceil(10).clamp(10, 600), "after {missing_for} tenths");
        missing_for += lifetime;
    }
}

#[tokio::test(start_paused = true)]
async fn a_found_answer_or_an_invalidation_starts_the_lifetime_afresh() {
    for way in ["nothing", "found", "invalidate", "clear"] {
        let (users, table) = (users().jitter(0.0).start().unwrap(), Table::default());
        let find = table.behind(&users);
        find.finds(7).await;
        advance(secs(1000)).await;
        match way {
            "found" => assert!(Table::with([7]).behind(&users).finds(7).await),
            "invalidate" => users.invalidate(&7).await.unwrap(),
            "clear" => users.clear().await.unwrap(),
            _ => {}
        }
        find.finds(7).await;
        assert_eq!(
            next_lifetime(&table, &find).await,
            if way == "nothing" { 600 } else { 10 },
            "{way}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_an_answer_that_took_longer_than_its_lifetime_is_still_remembered() {
    let table = Table::default().with_lookup_time(secs(3));
    let find = table.behind(&users().start().unwrap());
    assert!(!find.finds(7).await && !find.finds(7).await);
    assert_eq!(table.lookups(), 1);
}
