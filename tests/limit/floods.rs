//! Floods on an origin that serves 100 requests a second, of which regulars use half.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, StatusCode};
use tower_miss_guard::report::{Advice, Report};
use tower_miss_guard::{AlarmState, Keyspace, http::by_url};

use crate::support::origin::{Fault, Origin, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{
    Account, App, Call, FLOODER, FRESH, Guard, Log, MISSING, POPULAR, REGULARS, address,
    beside_control, by_id, table,
};

/// Long enough for waiters to be refused.
const FLOOD: Range<Duration> = secs(10)..secs(19);
/// The origin has worked off the flood's first wave by then.
const SETTLED: Duration = secs(14);
const RATE: f64 = 200.0;
const NEWCOMERS: &str = "newcomers";
const BOTH: [Guard; 2] = [Guard::DropIn, Guard::Table];

/// `flood` beside the regulars, and three newcomers a second who each ask for one new page.
async fn run(guard: Guard, plan: Plan, flood: impl Fn(&App)) -> [Log; 2] {
    beside_control(guard, plan, |app| {
        app.regulars(50.0, secs(0)..FLOOD.end);
        app.arrivals(3.0, secs(0)..FLOOD.end, |number, _| {
            Call::fresh(number).from(number).group(NEWCOMERS)
        });
        flood(app);
    })
    .await
}

/// Of the calls from `since` on, `percent` are served within a second, and unguarded hardly any.
#[track_caller]
fn assert_served(case: &str, logs: [Log; 2], since: Duration, percent: f64) {
    let [guarded, control] = logs.map(|log| log.sent_since(since).served_within(secs(1)));
    let summary: String = format!("{case}: {guarded:.1}% within 1 s, and {control:.1}% unguarded");
    println!("{summary}");
    assert!(guarded >= percent && control < 10.0, "{summary}");
}

fn group(logs: &[Log; 2], group: &str) -> [Log; 2] {
    logs.each_ref().map(|log| log.group(group))
}

async fn assert_regulars_are_served(case: &str, guard: Guard, flood: impl Fn(&App)) {
    let logs: [Log; 2] = run(guard, Plan::FRAGILE, flood).await;
    assert_served(&format!("{guard:?}, {case}"), group(&logs, REGULARS), SETTLED, 90.0);
}

/// Newcomers too, and from the flood's first moment.
async fn assert_nearly_all_are_served(case: &str, flood: impl Fn(&App)) {
    let logs: [Log; 2] = run(Guard::DropIn, Plan::FRAGILE, flood).await;
    let honest: [Log; 2] = logs.map(|log| log.only(|entry| !entry.call.group.is_empty()));
    assert_served(case, honest, FLOOD.start, 99.0);
}

fn from_one_address(number: u64, _: &mut Rng) -> Call {
    Call::missing(number).from(FLOODER)
}

fn from_2000_addresses(number: u64, _: &mut Rng) -> Call {
    Call::missing(number).from(FLOODER + number % 2000)
}

fn from_new_addresses(number: u64, _: &mut Rng) -> Call {
    Call::missing(number).from(number)
}

#[tokio::test(start_paused = true)]
async fn one_address_on_a_thousand_connections_crowds_nobody_out() {
    assert_nearly_all_are_served("connections", |app| {
        app.connections(1000, FLOOD, from_one_address);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_address_at_a_hundred_times_the_capacity_crowds_nobody_out() {
    assert_nearly_all_are_served("10,000 a second", |app| {
        app.arrivals(10_000.0, FLOOD.start..FLOOD.start + secs(2), from_one_address);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_flooder_gains_nothing_by_mixing_in_keys_that_exist() {
    assert_regulars_are_served("one in ten exists", Guard::DropIn, |app| {
        app.arrivals(RATE, FLOOD, |number, rng| Call::missing_with(0.9, number, rng).from(FLOODER));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_flooder_gains_nothing_by_asking_for_robots_txt_three_times_for_each_miss() {
    for guard in BOTH {
        assert_regulars_are_served("robots.txt", guard, |app| {
            app.arrivals(RATE, FLOOD, from_one_address);
            app.arrivals(3.0 * RATE, FLOOD, |_, _| Call::get(POPULAR.end).size(0.0).from(FLOODER));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_options_posts_or_deletes_from_2000_addresses_leaves_regulars_served() {
    for guard in BOTH {
        for method in [Method::OPTIONS, Method::POST, Method::DELETE] {
            assert_regulars_are_served(method.as_str(), guard, |app| {
                let method: Method = method.clone();
                app.arrivals(RATE, FLOOD, move |number, rng| {
                    from_2000_addresses(number, rng).method(method.clone())
                });
            })
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_finds_records_and_then_sends_3000_misses_at_once_leaves_regulars_served() {
    for guard in BOTH {
        for method in [Method::GET, Method::OPTIONS, Method::POST, Method::DELETE] {
            assert_regulars_are_served(method.as_str(), guard, |app| {
                let method: Method = method.clone();
                app.arrivals(5.0, secs(0)..secs(5), |number, _| Call::fresh(number).from(FLOODER));
                app.arrivals(5.0, secs(5)..FLOOD.start, |_, rng| Call::popular(rng).from(FLOODER));
                app.burst(3000, FLOOD.start, move |number, rng| {
                    from_one_address(number, rng).method(method.clone())
                });
            })
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_whose_misses_are_answered_401_or_403_leaves_regulars_served() {
    for guard in [Guard::DropIn, Guard::PrivateTable] {
        for status in [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN] {
            assert_regulars_are_served(status.as_str(), guard, |app| {
                app.arrivals(RATE, FLOOD, move |number, rng| {
                    from_one_address(number, rng).answered(status)
                });
            })
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn five_thousand_addresses_that_ask_for_two_rows_which_are_gone_leave_regulars_served() {
    for guard in [Guard::Table, Guard::PrivateTable] {
        assert_regulars_are_served("410", guard, |app| {
            app.arrivals(RATE, FLOOD, |number, _| {
                let row: u64 = POPULAR.end + number % 2;
                Call::get(row).answered(StatusCode::GONE).from(FLOODER + number % 5000)
            });
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn members_who_arrive_in_a_flood_from_new_addresses_are_served_if_accounts_are_callers() {
    let traffic = |app: &App| {
        app.regulars(50.0, secs(0)..FLOOD.end);
        app.arrivals(RATE, FLOOD, from_new_addresses);
        app.arrivals(10.0, SETTLED..FLOOD.end, |number, _| {
            Call::fresh(number).from(number).signed_in(number).group("members")
        });
    };
    for guard in [Guard::DropIn, Guard::PrivateTable] {
        let origin: Origin = Origin::new(Plan::FRAGILE);
        let app: App = if guard == Guard::DropIn {
            App::protect(Keyspace::urls(), by_url().caller_from_extension::<Account>(), origin)
        } else {
            let lookup = by_id().existence_is_private().caller_from_extension::<Account>();
            App::protect(table(&origin), lookup, origin)
        };
        let guarded: Log = app.run(traffic).await;
        let control: Log = App::start(Guard::None, Plan::FRAGILE).run(traffic).await;
        let logs: [Log; 2] = [guarded, control];
        for who in ["members", REGULARS] {
            assert_served(&format!("{guard:?}, {who}"), group(&logs, who), SETTLED, 90.0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn many_or_forged_addresses_leave_known_keys_served_and_most_new_ones() {
    for (case, flood) in [
        ("2,000 addresses", from_2000_addresses as fn(u64, &mut Rng) -> Call),
        ("new addresses", from_new_addresses),
    ] {
        let logs: [Log; 2] =
            run(Guard::DropIn, Plan::FRAGILE, |app| app.arrivals(500.0, FLOOD, flood)).await;
        let reads_of = |keys: Range<u64>| {
            group(&logs, REGULARS).map(|log| log.only(|entry| keys.contains(&entry.call.key)))
        };
        assert_served(&format!("{case}, known keys"), reads_of(POPULAR), SETTLED, 99.0);
        assert_served(&format!("{case}, new keys"), reads_of(FRESH..MISSING), SETTLED, 90.0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_wave_of_a_flood_from_2000_addresses_leaves_regulars_served() {
    // Within half a second each address sends one request, which is 20 s of the origin's work.
    let logs: [Log; 2] = run(Guard::DropIn, Plan::FRAGILE, |app| {
        app.arrivals(4000.0, FLOOD.start..FLOOD.start + ms(500), from_2000_addresses);
        app.arrivals(RATE, FLOOD, from_2000_addresses);
    })
    .await;
    assert_served("4,000 a second", group(&logs, REGULARS), FLOOD.start, 98.0);
}

#[tokio::test(start_paused = true)]
async fn a_long_flood_does_not_ratchet_the_limit_open() {
    let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::fixed(1, ms(100)), |app| {
        app.regulars(5.0, secs(0)..secs(300));
        app.arrivals(15.0, FLOOD.start..secs(300), from_one_address);
    })
    .await;
    assert_served("five minutes", group(&logs, REGULARS), secs(200), 90.0);
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn a_flood_of_grpc_calls_leaves_regulars_served() {
    for guard in [Guard::Grpc, Guard::GrpcTable] {
        assert_regulars_are_served("2,000 addresses", guard, |app| {
            app.arrivals(RATE, FLOOD, from_2000_addresses);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_absorbs_a_flood_whose_requests_hang_up_at_once() {
    assert_regulars_are_served("hang-ups", Guard::Table, |app| {
        app.arrivals(RATE, FLOOD, |number, rng| from_one_address(number, rng).deadline(ms(10)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn known_keys_are_served_when_no_caller_can_be_told_from_another() {
    let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::FRAGILE, |app| {
        app.arrivals(40.0, secs(0)..FLOOD.end, |_, rng| Call::popular(rng).group(REGULARS));
        app.arrivals(10.0, secs(0)..FLOOD.end, |number, _| Call::fresh(number));
        app.arrivals(RATE, FLOOD, |number, _| Call::missing(number));
    })
    .await;
    assert_eq!(logs[0].group(REGULARS).sent_since(FLOOD.start).longest_held(), Duration::ZERO);
    assert_served("no identity", group(&logs, REGULARS), SETTLED, 99.0);
}

async fn assert_recovers(pause: Range<Duration>, service_time: Duration, recovered: Duration) {
    let plan: Plan = Plan::fixed(4, service_time).with(Fault::Pause, pause.clone());
    let logs: [Log; 2] = beside_control(Guard::DropIn, plan, |app| {
        app.regulars(50.0, secs(0)..recovered + secs(5));
        app.connections(1000, FLOOD.start..recovered + secs(5), from_one_address);
    })
    .await;
    assert_served(&format!("a pause over {pause:?}"), group(&logs, REGULARS), recovered, 98.0);
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_origin_in_a_flood_is_soon_over() {
    let begins: Duration = FLOOD.start + secs(1);
    for (pause, service_time) in [(secs(3), ms(40)), (secs(6), ms(40)), (secs(0), ms(55))] {
        // The regulars' own requests pile up too, and the origin has as much to spare as they use.
        let recovered: Duration = begins + 2 * pause + secs(3);
        assert_recovers(begins..begins + pause, service_time, recovered).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_begins_during_a_pause_is_held_once_its_first_wave_is_worked_off() {
    // No answer has armed the limit, so all 1,000 connections get in, which is 10 s of work.
    let pause: Range<Duration> = FLOOD.start - ms(500)..FLOOD.start + ms(2500);
    assert_recovers(pause.clone(), ms(40), pause.end + secs(35)).await;
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_the_limit_at_work_and_names_the_flooder() {
    let app: App = App::start(Guard::DropIn, Plan::FRAGILE);
    app.regulars(50.0, secs(0)..secs(20));
    app.arrivals(1000.0, FLOOD.start..secs(20), from_one_address);

    let report: Report = app.report_at(secs(19)).await;
    let limit = &report.limit;
    assert!(limit.armed && limit.places <= 32 && limit.places_taken > 0, "{limit:?}");
    assert!(limit.waiting > 4000 && limit.refused > 3000, "{limit:?}");
    assert!(limit.mean_wait_seconds > 4.0, "{limit:?}");
    assert_eq!(report.total.refused, limit.refused);
    assert_ne!(report.alarm, AlarmState::Quiet);
    assert!(matches!(report.missing.advice, Advice::Limiting { refused: 3000.., .. }));
    assert_eq!(report.missing.callers[0].name, address(FLOODER).to_string());

    let report: Report = app.report_at(secs(100)).await;
    assert!(!report.limit.armed);
    assert_eq!(report.limit.waiting, 0);
    assert_eq!(report.alarm, AlarmState::Quiet);
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_no_place_taken_once_a_flood_has_hung_up() {
    let app: App = App::start(Guard::DropIn, Plan::elastic(ms(100)).spread(0.0));
    app.burst(20, secs(0), from_one_address);
    app.burst(10, ms(200), |number, rng| from_one_address(number, rng).deadline(ms(50)));
    assert_eq!(app.report_at(ms(225)).await.limit.places_taken, 10);
    assert_eq!(app.report_at(secs(1)).await.limit.places_taken, 0);
}
