//! A query that is wrong with no error, and how a right one earns and keeps trust.

use tokio::time::{Instant, sleep};
use tower_miss_guard::{AlarmState, Filter, NewKeys, Source};

use crate::support::Logs;
use crate::support::table::{Table, TableKey};
use crate::support::time::ms;

#[tokio::test(start_paused = true)]
async fn a_query_that_sees_no_row_hides_none_in_any_minute_with_or_without_checks() {
    for has_checks in [true, false] {
        let (logs, table) = (Logs::capture(), Table::with(1..=5000_u64));
        table.state().is_visible = |_| false;
        let app = if has_checks { table.checked() } else { table.filtered() };
        for first in (1..5000).step_by(1000) {
            assert_eq!(app.flood(50, first..first + 1000).await, 1000);
            sleep(ms(1000)).await;
            let report = app.users.report();
            assert!(report.missing.advice.to_string().contains("the confirm query left out"));
            assert_eq!(report.alarm, AlarmState::Quiet);
            sleep(ms(60_000)).await;
        }
        assert!(logs.lines_with("the confirm query") > 0 && logs.lines_with("absorb") == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_sees_one_tenant_hides_no_row_from_another_who_reads_five_a_second() {
    for has_filter in [true, false] {
        let table = Table::with(1..=3000_u64);
        table.state().is_visible = |&id| id <= 1000;
        let app = if has_filter { table.checked() } else { table.serve(table.confirmed()) };
        for id in 1..=1000 {
            assert!(app.finds(id).await && app.finds(id + 1000).await, "{id}");
            assert!(!app.finds(id + 5000).await);
            sleep(ms(200)).await;
        }
        assert!(
            !app.confirm_health().trusted && app.confirm_health().wrong_rejections > 0,
            "{has_filter}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_caps_its_rows_hides_none_of_fifty_that_are_read_at_once() {
    async fn read_new_rows<K: TableKey>(key: fn(u64) -> K) {
        for (row_cap, has_checks) in [(10, true), (10, false), (1, false)] {
            let table = Table::with([key(1)]);
            let app = if has_checks { table.checked() } else { table.filtered() };
            table.state().row_cap = row_cap;
            table.state().rows.extend((100..150).map(key));
            assert_eq!(app.flood(100, (100..200).map(key)).await, 50);
            sleep(ms(1000)).await;
            assert!(app.confirm_health().trusted);
            assert!(row_cap == 1 || app.users.report().total.rejected == 50);
        }
    }
    read_new_rows(|id| id).await;
    read_new_rows(|id| format!("user{id}")).await;
}

#[tokio::test(start_paused = true)]
async fn after_any_answer_but_an_empty_one_the_rest_is_asked_for_again() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    table.insert(11);
    assert_eq!(app.flood(3, 10..13).await, 1);
    assert_eq!(table.state().batches, [vec![1], vec![10, 11, 12], vec![10, 12]]);
}

#[tokio::test(start_paused = true)]
async fn the_proof_is_a_call_of_its_own_each_second_and_only_while_the_query_is_in_use() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    sleep(ms(10_000)).await;
    assert_eq!(table.queries(), 0);
    app.flood(10, 1000..5500).await;
    sleep(ms(10_000)).await;
    let batches = &table.state().batches;
    assert_eq!(batches[0], [1]);
    assert_eq!(Vec::from_iter(batches.iter().filter(|keys| keys.contains(&1))), [&[1]; 5]);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_goes_blind_is_believed_for_a_second_at_most() {
    let table = Table::with([1_u64]);
    let app = table.filtered();
    assert!(!app.finds(7).await);
    table.state().is_visible = |_| false;
    table.state().rows.extend(100..200);
    sleep(ms(1000)).await;
    assert_eq!(app.flood(100, 100..200).await, 100);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_rejected_until_a_key_has_come_back_and_the_handlers_first_find_will_do() {
    let (logs, table) = (Logs::capture(), Table::<u64>::with([]));
    let app = table.filtered();
    app.flood(10, 1000..1100).await;
    assert_eq!((table.lookups(), app.confirm_health().trusted), (100, false));
    assert_eq!(logs.lines_with("has returned no key"), 1);

    table.insert(1);
    assert!(app.finds(1).await);
    sleep(ms(20)).await;
    app.flood(10, 2000..2100).await;
    assert_eq!((table.lookups(), app.confirm_health().trusted), (101, true));
}

#[tokio::test(start_paused = true)]
async fn protection_goes_on_while_each_key_that_is_used_as_proof_is_deleted() {
    for has_filter in [true, false] {
        let table = Table::with(1..=100_u64);
        let app = if has_filter { table.checked() } else { table.serve(table.confirmed()) };
        app.flood(1, 1..=8).await;
        app.flood(20, 1000..1100).await;
        let unchecked = || table.lookups() - app.confirm_health().checked as usize;
        let before = unchecked();
        for _ in 0..7 {
            let proof = table.state().batches.iter().rfind(|keys| keys[0] <= 100).unwrap()[0];
            assert!(table.delete(proof));
            app.flood(20, 2000..4500).await;
        }
        assert_eq!((unchecked(), app.confirm_health().trusted), (before, true), "{has_filter}");
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_a_client_makes_and_deletes_do_not_displace_the_key_that_proves_the_query() {
    let table = Table::with([1_u64]);
    let filter = Filter::bloom(Source::keys([]), NewKeys::Confirmed).check_one_in(0);
    let app = table.serve(table.confirmed().filter(filter));
    assert!(app.finds(1).await);
    sleep(ms(1000)).await;
    table.state().rows.extend(100..120);
    assert_eq!(app.flood(1, 100..120).await, 20);
    table.state().rows.retain(|&id| id == 1);
    sleep(ms(1000)).await;
    app.flood(20, 1000..2000).await;
    assert_eq!((table.lookups(), app.confirm_health().trusted), (21, true));
}

#[tokio::test(start_paused = true)]
async fn every_find_is_compared_during_the_first_pause_and_trust_returns_when_the_last_ends() {
    let (logs, table) = (Logs::capture(), Table::with(1..=200_u64));
    let app = table.checked();
    table.state().is_visible = |&id| id <= 100;
    table.insert(500);
    assert!(app.finds(500).await);
    sleep(ms(1000)).await;
    // The filter has this key, so only the pause has it compared.
    assert!(app.finds(150).await);
    let last_disagreement = Instant::now();
    for id in 1..16 {
        sleep(ms(1000)).await;
        assert_eq!(app.flood(20, (1000..1100).chain([id])).await, 1);
    }
    let health = app.confirm_health();
    assert_eq!((health.disagreements, health.wrong_rejections, health.trusted), (2, 1, false));
    assert_eq!(app.users.report().total.rejected, 0);
    assert_eq!(logs.lines_with("left out a key that the handler finds"), 2);

    tokio::time::sleep_until(last_disagreement + ms(16_000)).await;
    assert!(app.confirm_health().trusted);
    app.use_up_checks(7000).await;
}
