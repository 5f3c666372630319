use tokio::time::sleep;
use tower_miss_guard::Alarm;
use tower_miss_guard::AlarmState::{self, Absorbing, Failing, Quiet, StorageHit};

use crate::fixture::{BROKEN, MISSING, Users, exact_filter, seconds, users};
use crate::support::Logs;
use crate::support::time::ms;

/// Lookups in each second.
#[derive(Clone, Copy, Default)]
struct Load {
    found: usize,
    new_missing: usize,
    repeated: usize,
    failing: usize,
}

fn percent_missing(percent: usize) -> Load {
    Load { found: 200 - 2 * percent, new_missing: 2 * percent, ..Load::default() }
}

/// The alarm once the last 3 s hold nothing but this load.
async fn under(users: &mut Users, load: Load) -> AlarmState {
    // No request may come at the very time of a tick.
    sleep(ms(1)).await;
    for _ in 0..4 {
        users.repeat(0, load.found).await;
        users.ask_new_missing(load.new_missing).await;
        users.repeat(MISSING, load.repeated).await;
        users.repeat(BROKEN, load.failing).await;
        seconds(1).await;
    }
    users.report().alarm
}

#[tokio::test(start_paused = true)]
async fn it_needs_25_misses_a_second_and_keeps_going_on_three_quarters_as_many() {
    let mut users = Users::counted(users());
    for (new_missing, expected) in [(24, Quiet), (25, StorageHit), (19, StorageHit), (18, Quiet)] {
        let load = Load { new_missing, ..Load::default() };
        assert_eq!(under(&mut users, load).await, expected, "at {new_missing} a second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_service_can_ask_for_an_alarm_at_fewer_misses() {
    let mut users = Users::counted(users().alarm(Alarm::default().min_lookups(6)));
    assert_eq!(under(&mut users, Load { new_missing: 2, ..Load::default() }).await, StorageHit);
}

#[tokio::test(start_paused = true)]
async fn it_says_when_most_requests_fail_even_in_a_flood_that_is_absorbed() {
    let mut users = Users::protected(users().filter(exact_filter()));
    for (failing, expected) in [(70, Absorbing), (80, Failing), (60, Failing), (50, Absorbing)] {
        let load = Load { found: 100 - failing, failing, new_missing: 500, repeated: 0 };
        assert_eq!(under(&mut users, load).await, expected, "at {failing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn one_failure_a_second_raises_it_too_and_only_once() {
    let logs = Logs::capture();
    let mut users = Users::counted(users());
    for (id, expected) in [(0, Quiet), (BROKEN, Failing), (BROKEN, Failing), (0, Quiet)] {
        for _ in 0..30 {
            users.ask([id]).await;
            seconds(1).await;
        }
        assert_eq!(users.report().alarm, expected);
    }
    assert_eq!(logs.lines_with("most requests fail"), 1, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn between_the_threshold_and_the_clearing_level_it_stays_as_it_was() {
    let mut users = Users::counted(users());
    for (missing, expected) in
        [(19, Quiet), (20, StorageHit), (16, StorageHit), (14, Quiet), (19, Quiet)]
    {
        assert_eq!(under(&mut users, percent_missing(missing)).await, expected, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyspace_that_expects_empty_hits_has_its_own_levels() {
    let mut users = Users::counted(users().alarm(Alarm::at(0.9).clear_below(0.5)));
    for (missing, expected) in [(85, Quiet), (95, StorageHit), (55, StorageHit), (45, Quiet)] {
        assert_eq!(under(&mut users, percent_missing(missing)).await, expected, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn it_tells_an_absorbed_flood_from_one_that_reaches_storage() {
    let mut users = Users::protected(users());
    let repeating = Load { found: 20, repeated: 80, ..Load::default() };
    assert_eq!(under(&mut users, repeating).await, Absorbing);
    assert_eq!(under(&mut users, percent_missing(80)).await, StorageHit);
    assert_eq!(under(&mut users, repeating).await, Absorbing);
    assert_eq!(under(&mut users, percent_missing(0)).await, Quiet);

    let mut filtered = Users::protected(crate::fixture::users().filter(exact_filter()));
    assert_eq!(under(&mut filtered, percent_missing(80)).await, Absorbing);
}

#[tokio::test(start_paused = true)]
async fn absorbing_does_not_flap_when_about_half_is_absorbed() {
    let mut users = Users::protected(users());
    for (repeated, expected) in [(13, Quiet), (17, Absorbing), (13, Absorbing), (10, Quiet)] {
        let load = Load { found: 72, new_missing: 28 - repeated, repeated, failing: 0 };
        assert_eq!(under(&mut users, load).await, expected, "{repeated} of 28 absorbed");
    }
}

#[tokio::test(start_paused = true)]
async fn the_channel_carries_each_change_and_nothing_else() {
    let mut users = Users::counted(users());
    let mut alarm = users.keyspace.alarm();
    for (missing, change) in [(0, None), (50, Some(StorageHit)), (60, None), (0, Some(Quiet))] {
        under(&mut users, percent_missing(missing)).await;
        let changed = alarm.has_changed().unwrap().then(|| *alarm.borrow_and_update());
        assert_eq!(changed, change, "at {missing}%");
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_is_logged_once_with_advice_and_without_keys() {
    let logs = Logs::capture();
    let mut users = Users::protected(users().log_keys());
    under(&mut users, percent_missing(80)).await;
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
