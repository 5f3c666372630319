use std::time::Duration;

use tower_miss_guard::AlarmState::{self, Absorbing, Quiet, StorageHit};
use tower_miss_guard::{Alarm, KeyspaceBuilder};

use crate::fixture::{MISSING, Users, exact_filter, seconds, users};
use crate::support::Logs;

const WINDOW: usize = 4;

fn short_window() -> KeyspaceBuilder<u64> {
    users().window(Duration::from_secs(WINDOW as u64))
}

/// Lookups in each second.
#[derive(Clone, Copy, Default)]
struct Load {
    found: usize,
    new_missing: usize,
    repeated: usize,
}

fn missing_of_100(new_missing: usize) -> Load {
    Load { found: 100 - new_missing, new_missing, repeated: 0 }
}

/// The alarm once the window holds nothing but this load.
async fn under(users: &mut Users, load: Load) -> AlarmState {
    for _ in 0..WINDOW + 3 {
        users.repeat(0, load.found).await;
        users.ask_new_missing(load.new_missing).await;
        users.repeat(MISSING, load.repeated).await;
        seconds(1).await;
    }
    users.report().alarm
}

#[tokio::test(start_paused = true)]
async fn it_needs_a_hundred_lookups_and_keeps_going_on_half_as_many() {
    let mut users = Users::counted(users());
    users.ask_new_missing(49).await;
    seconds(20).await;
    users.ask_new_missing(1).await;
    seconds(20).await;
    users.ask_new_missing(49).await;
    seconds(2).await;
    assert_eq!(users.report().alarm, Quiet);

    users.ask_new_missing(1).await;
    for (wait, expected) in
        [(2, (100, StorageHit)), (20, (51, StorageHit)), (20, (50, StorageHit)), (20, (0, Quiet))]
    {
        seconds(wait).await;
        let report = users.report();
        assert_eq!((report.window.lookups(), report.alarm), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn between_the_threshold_and_the_clearing_level_it_stays_as_it_was() {
    let mut users = Users::counted(short_window());
    for (missing, expected) in
        [(19, Quiet), (20, StorageHit), (16, StorageHit), (14, Quiet), (19, Quiet)]
    {
        assert_eq!(under(&mut users, missing_of_100(missing)).await, expected, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_that_expects_empty_hits_has_its_own_levels() {
    let mut users = Users::counted(short_window().alarm(Alarm::at(0.9).clear_below(0.5)));
    for (missing, expected) in [(85, Quiet), (95, StorageHit), (55, StorageHit), (45, Quiet)] {
        assert_eq!(under(&mut users, missing_of_100(missing)).await, expected, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn it_tells_an_absorbed_flood_from_one_that_reaches_storage() {
    let mut users = Users::protected(short_window());
    let repeating = Load { found: 20, repeated: 80, ..Load::default() };
    assert_eq!(under(&mut users, repeating).await, Absorbing);
    assert_eq!(under(&mut users, missing_of_100(80)).await, StorageHit);
    assert_eq!(under(&mut users, repeating).await, Absorbing);
    assert_eq!(under(&mut users, missing_of_100(0)).await, Quiet);

    let mut filtered = Users::protected(short_window().filter(exact_filter()));
    assert_eq!(under(&mut filtered, missing_of_100(80)).await, Absorbing);
}

#[tokio::test(start_paused = true)]
async fn absorbing_does_not_flap_when_about_half_is_absorbed() {
    let mut users = Users::protected(short_window());
    for (repeated, expected) in [(12, Quiet), (16, Absorbing), (12, Absorbing), (10, Quiet)] {
        let load = Load { found: 72, new_missing: 28 - repeated, repeated };
        assert_eq!(under(&mut users, load).await, expected, "{repeated} of 28 absorbed");
    }
}

#[tokio::test(start_paused = true)]
async fn the_channel_carries_each_change_and_nothing_else() {
    let mut users = Users::counted(short_window());
    let mut alarm = users.keyspace.alarm();
    for (missing, change) in [(0, None), (50, Some(StorageHit)), (60, None), (0, Some(Quiet))] {
        under(&mut users, missing_of_100(missing)).await;
        let changed = alarm.has_changed().unwrap().then(|| *alarm.borrow_and_update());
        assert_eq!(changed, change, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_is_logged_once_with_advice_and_without_keys() {
    let logs = Logs::capture();
    let mut users = Users::protected(short_window().log_keys());
    under(&mut users, missing_of_100(80)).await;
    under(&mut users, Load { repeated: 100, ..Load::default() }).await;
    under(&mut users, Load::default()).await;

    let text = logs.text();
    let lines: Vec<_> = text.lines().filter(|line| line.contains("missing keys")).collect();
    let expected = [
        ["WARN", "hitting storage", "a filter is needed"],
        ["INFO", "being absorbed", "absorbed_share="],
        ["INFO", "back to normal", "users"],
    ];
    assert_eq!(lines.len(), expected.len(), "{text}");
    for (line, parts) in lines.iter().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    }
    assert!(!text.contains(&format!("={MISSING}")) && !text.contains("key="), "{text}");
}

#[tokio::test]
async fn impossible_levels_are_refused_by_name() {
    let thresholds = [0.0, -1.0, 1.5, f64::NAN].map(Alarm::at);
    let clearing = [0.0, 0.3, f64::NAN].map(|level| Alarm::at(0.2).clear_below(level));
    for alarm in thresholds.into_iter().chain(clearing) {
        let error = users().alarm(alarm).start().unwrap_err();
        assert!(error.to_string().contains("alarm"), "{alarm:?}: {error}");
    }
}
