//! Sampled checks of rejections, and the three modes.

use std::time::Duration;

use tokio::time::sleep;
use tower_miss_guard::{Filter, Keyspace, Mode, NewKeys, PassReason, Source};

use crate::app::{ABSENT, WithFilter, assert_finds_all, ready, settle};
use crate::support::app::App;
use crate::support::table::Table;
use crate::support::time::secs;
use crate::support::{Logs, MayExistNow};

/// Longer than a found key is given to be announced.
const VERDICT: Duration = Duration::from_millis(2100);
const CHECK_GAP: Duration = Duration::from_millis(100);

async fn checking_each(new_keys: NewKeys) -> (Table, App) {
    let table = Table::with(1..=100);
    let app = table.ready(table.scanned_filter(new_keys).check_one_in(1)).await;
    (table, app)
}

#[tokio::test(start_paused = true)]
async fn one_rejection_in_a_thousand_is_checked_by_default_and_none_at_zero() {
    let table = Table::with(1..=100);
    let default = Filter::bloom(table.source(), NewKeys::Announced);
    for (filter, checked) in [(table.announced().check_one_in(0), 0), (default, 5)] {
        let app = table.ready(filter).await;
        for id in ABSENT..ABSENT + 5500 {
            assert!(!app.finds(id).await);
            if id % 500 == 0 {
                sleep(CHECK_GAP).await;
            }
        }
        assert_eq!((app.filter_health().checked, table.lookups() as u64), (checked, checked));
        assert_eq!(app.users.report().total.rejected, 5500 - checked);
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_ten_rejections_a_second_are_checked() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    for id in ABSENT..ABSENT + 300 {
        app.finds(id).await;
        settle().await;
    }
    assert_eq!(table.lookups(), 30);
}

#[tokio::test(start_paused = true)]
async fn one_check_is_in_flight_at_a_time_and_a_dropped_one_makes_room() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    table.state().lookup_time = secs(60);
    let check = tokio::spawn(app.finds(ABSENT));
    sleep(secs(5)).await;
    assert!(app.rejects(ABSENT + 1).await);
    assert_eq!(table.lookups(), 1);

    check.abort();
    settle().await;
    assert!(!app.rejects(ABSENT + 2).await);
    assert_eq!(table.lookups(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_rejection_is_served_and_the_filter_stands_down_until_rebuilt() {
    let logs = Logs::capture();
    let (table, app) = checking_each(NewKeys::Announced).await;
    table.state().scan_time = secs(30);
    table.state().rows.extend(7001..=7010);
    assert!(app.finds(7001).await);
    sleep(VERDICT).await;
    assert_eq!(app.filter_health().wrong_rejections, 1);
    assert_eq!(app.filter_health().not_ready, Some(PassReason::StoodDown));
    assert_eq!(logs.lines_with("the filter lacked a key that exists"), 1);
    assert_eq!(logs.lines_with("key="), 0);
    assert_finds_all(&app, 7001..=7010).await;

    ready(&app.users).await;
    assert_eq!((table.scans(), app.filter_health().keys), (2, 110));
}

#[tokio::test(start_paused = true)]
async fn within_the_cool_down_a_wrongly_rejected_key_is_only_admitted() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    for (id, after, scans) in [(101, 0, 2), (102, 1, 2), (103, 290, 2), (104, 10, 3)] {
        sleep(secs(after)).await;
        table.insert(id);
        assert!(app.finds(id).await);
        sleep(VERDICT).await;
        assert!(app.users.is_ready() && app.users.may_exist_now(&id));
        assert_eq!(table.scans(), scans, "after id {id}");
    }
    assert_eq!(app.filter_health().wrong_rejections, 4);
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_began_before_a_wrong_rejection_does_not_end_the_stand_down() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    table.state().scan_time = secs(30);
    let rebuilt = app.users.rebuild();
    settle().await;
    table.state().rows.extend([101, 102]);
    assert!(app.finds(101).await);
    rebuilt.await.unwrap();
    assert!(app.users.may_exist_now(&102) && !app.users.is_ready());
    ready(&app.users).await;
    assert_eq!(app.filter_health().keys, 102);
}

#[tokio::test(start_paused = true)]
async fn the_scan_after_a_stand_down_gives_a_replica_the_hold_off_to_catch_up() {
    let table = Table::with(1..=100);
    let users = Keyspace::builder("users").hold_off(secs(2));
    let app = table.serve(users.filter(table.announced().check_one_in(1)));
    ready(&app.users).await;
    table.freeze_replica();
    table.state().rows.extend([101, 102]);
    assert!(app.finds(101).await);
    sleep(VERDICT + secs(1)).await;
    table.state().replica = None;
    ready(&app.users).await;
    assert!(app.users.may_exist_now(&102));
}

#[tokio::test(start_paused = true)]
async fn a_key_announced_during_its_check_is_no_wrong_rejection() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    table.state().lookup_time = secs(1);
    table.state().lookups_read_last = true;
    let check = tokio::spawn(app.finds(101));
    settle().await;
    app.create(101).await;
    assert!(check.await.unwrap());
    sleep(VERDICT).await;
    assert_eq!((app.filter_health().checked, app.filter_health().wrong_rejections), (1, 0));
    assert!(app.users.is_ready());
}

#[tokio::test(start_paused = true)]
async fn at_rebuild_a_wrong_rejection_is_only_served_and_counted() {
    let logs = Logs::capture();
    let (table, app) = checking_each(NewKeys::AtRebuild).await;
    table.insert(101);
    assert!(app.finds(101).await);
    settle().await;
    assert_eq!((app.filter_health().wrong_rejections, table.scans()), (1, 1));
    assert!(app.users.is_ready() && !app.users.may_exist_now(&101));
    assert_eq!(logs.lines_with("WARN"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_list_that_proves_incomplete_stands_down_for_good() {
    let table = Table::with(1..=102);
    let app = table.start(Filter::bloom(Source::keys(1..=100), NewKeys::Announced).check_one_in(1));
    assert!(app.finds(101).await);
    sleep(secs(600)).await;
    assert_eq!(app.filter_health().not_ready, Some(PassReason::StoodDown));
    assert!(app.users.may_exist_now(&102));
}

#[tokio::test(start_paused = true)]
async fn the_modes_switch_while_running() {
    let table = Table::with(1..=100);
    let app = table.ready(table.announced()).await;
    app.users.set_mode(Mode::Shadow);
    assert!(!app.rejects(ABSENT).await);
    assert_eq!((app.filter_health().shadowed, app.filter_health().rejecting), (1, false));

    app.users.set_mode(Mode::Off);
    assert!(!app.rejects(ABSENT + 1).await);
    assert_eq!(
        (app.filter_health().shadowed, app.filter_health().passed[&PassReason::Off]),
        (1, 1)
    );
    app.create(101).await;

    app.users.set_mode(Mode::Enforce);
    assert!(app.rejects(ABSENT + 2).await && app.filter_health().rejecting);
    assert_eq!(table.lookups(), 2);
    assert!(app.finds(101).await, "a key created while the filter was off is known");
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_counts_every_key_that_would_have_been_hidden() {
    let table = Table::with(1..=100);
    let app = table.ready(table.scanned_filter(NewKeys::AtRebuild)).await;
    app.users.set_mode(Mode::Shadow);
    table.state().rows.extend(101..=120);
    assert_finds_all(&app, 1..=120).await;
    assert_eq!((app.filter_health().shadowed, app.filter_health().wrong_rejections), (20, 20));
}

async fn with_default_checks() -> (Table, App) {
    let table = Table::with(1..=100);
    let app = table
        .ready(Filter::bloom(table.source(), NewKeys::Announced).false_positive_rate(1e-9))
        .await;
    (table, app)
}

#[tokio::test(start_paused = true)]
async fn a_row_that_nobody_announced_is_found_by_its_second_request() {
    let (table, app) = with_default_checks().await;
    table.insert(101);
    assert_eq!(
        [app.finds(101).await, app.finds(101).await, app.finds(101).await],
        [false, true, true]
    );
    sleep(VERDICT).await;
    assert_eq!((app.filter_health().wrong_rejections, table.scans()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_dead_link_under_constant_load_costs_five_checks_a_second_and_leaves_room_for_others() {
    let (table, app) = with_default_checks().await;
    for _ in 0..995 {
        app.finds(ABSENT).await;
        settle().await;
    }
    assert_eq!(table.lookups(), 50);
    table.insert(101);
    assert_eq!([app.finds(101).await, app.finds(101).await], [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_read_between_a_commit_and_its_announcement_is_no_wrong_rejection() {
    let (table, app) = checking_each(NewKeys::Announced).await;
    table.insert(101);
    assert!(app.finds(101).await);
    sleep(secs(1)).await;
    app.users.created(&101).await.unwrap();
    sleep(secs(100)).await;

    let committing = table.clone();
    let slow_write = async move {
        committing.insert(102);
        sleep(secs(30)).await;
        Ok::<_, ()>(102)
    };
    let creating = app.users.creating(slow_write, |&id| id);
    settle().await;
    assert!(app.finds(102).await);
    creating.await.unwrap();
    sleep(secs(100)).await;
    assert_eq!(
        (app.filter_health().checked, app.filter_health().wrong_rejections, table.scans()),
        (2, 0, 1)
    );
}
