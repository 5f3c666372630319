//! A fragile origin with no scan and no query, behind the drop-in.

use std::time::Duration;

use http::Method;
use tower_miss_guard::report::Advice;
use tower_miss_guard::{AlarmState, Keyspace};

use crate::origin::{FRAGILE, Origin, Plan, ms, secs};
use crate::traffic::{App, Limit, MISSING, Tally, VISITORS, Visitors, request};

const FLOOD_BEGINS: Duration = secs(10);
const ENDS: Duration = secs(40);
const FLOODER: u32 = 100_000;

#[derive(Clone, Copy, Debug)]
enum Senders {
    One,
    Many(u32),
    EachNew,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
struct Flood {
    senders: Senders,
    /// With no rate, the flood has 1,000 connections.
    per_second: Option<f64>,
    existing_share: f64,
    patience: Duration,
    deletes: bool,
}

const ON_CONNECTIONS: Flood = Flood {
    senders: Senders::One,
    per_second: None,
    existing_share: 0.0,
    patience: secs(10),
    deletes: false,
};
const TEN_TIMES: Flood = Flood { per_second: Some(1000.0), ..ON_CONNECTIONS };

/// The visitors' reads of popular and of fresh keys.
async fn run(app: &App, flood: Flood, ends: Duration) -> [Tally; 2] {
    let keys = app.clone();
    let next = move |rng: &mut fastrand::Rng| {
        let missing = keys.unused_key(MISSING);
        let sender = match flood.senders {
            Senders::One => Some(FLOODER),
            Senders::Many(senders) => Some(FLOODER + rng.u32(..senders)),
            Senders::EachNew => Some(missing as u32),
            Senders::Unknown => None,
        };
        let key = if rng.f64() < flood.existing_share { rng.u64(..10) } else { missing };
        request(if flood.deletes { Method::DELETE } else { Method::GET }, key, sender)
    };
    let flooding = async {
        let Some(rate) = flood.per_second else {
            return drop(app.connections(1000, FLOOD_BEGINS..ends, next).await);
        };
        let next = move |rng: &mut _| (next(rng), flood.patience, Tally::default());
        app.arrivals(3, rate, FLOOD_BEGINS..ends, next).await.unwrap();
    };
    let have_addresses = !matches!(flood.senders, Senders::Unknown);
    tokio::join!(app.visitors(Visitors { have_addresses, ..VISITORS }, ends), flooding).0
}

async fn fragile(limit: Limit, flood: Flood, ends: Duration) -> [Tally; 2] {
    run(&App::drop_in(&limit.start(Keyspace::urls()), Origin::new(FRAGILE)), flood, ends).await
}

/// Without the limit, the same flood shuts nearly everyone out.
async fn assert_flood_does_harm(flood: Flood) {
    // A faster flood only does more harm, and takes longer to simulate.
    let flood = Flood { per_second: flood.per_second.map(|rate| rate.min(1000.0)), ..flood };
    let [popular, _] = fragile(Limit::Off, flood, FLOOD_BEGINS + secs(5)).await;
    let served = popular.served(FLOOD_BEGINS + secs(1), secs(1));
    assert!(served < 10.0, "{flood:?}: {served}% were served with no limit");
}

async fn assert_nearly_all_are_served_quickly(flood: Flood, ends: Duration) {
    let [popular, fresh] = fragile(Limit::On, flood, ends).await;
    let served = popular.and(&fresh).served(FLOOD_BEGINS, ms(400));
    println!("{flood:?}: {served:.1}% within 400 ms");
    assert!(served >= 99.0, "{flood:?}: {served}%");
    assert_flood_does_harm(flood).await;
}

#[tokio::test(start_paused = true)]
async fn one_address_on_a_thousand_connections_crowds_nobody_out() {
    assert_nearly_all_are_served_quickly(ON_CONNECTIONS, ENDS).await;
}

#[tokio::test(start_paused = true)]
async fn one_address_at_a_hundred_times_the_capacity_crowds_nobody_out() {
    let flood = Flood { per_second: Some(10_000.0), ..ON_CONNECTIONS };
    assert_nearly_all_are_served_quickly(flood, FLOOD_BEGINS + secs(12)).await;
}

#[tokio::test(start_paused = true)]
async fn a_flooder_gains_nothing_by_mixing_in_keys_that_exist() {
    assert_nearly_all_are_served_quickly(Flood { existing_share: 0.1, ..TEN_TIMES }, ENDS).await;
}

#[tokio::test(start_paused = true)]
async fn a_flooder_gains_nothing_by_hanging_up() {
    assert_nearly_all_are_served_quickly(Flood { patience: ms(10), ..TEN_TIMES }, ENDS).await;
}

#[tokio::test(start_paused = true)]
async fn a_flooder_gains_nothing_by_hanging_up_on_writes() {
    let flood = Flood { patience: ms(10), deletes: true, ..TEN_TIMES };
    let [popular, fresh] = fragile(Limit::On, flood, FLOOD_BEGINS + secs(12)).await;
    let served = popular.and(&fresh).served(FLOOD_BEGINS, secs(1));
    println!("abandoned writes: {served:.1}% within 1 s");
    assert!(served >= 98.0, "{served}%");
    assert_flood_does_harm(flood).await;
}

#[tokio::test(start_paused = true)]
async fn many_or_forged_addresses_leave_known_keys_served_and_most_new_ones() {
    for senders in [Senders::Many(10_000), Senders::EachNew] {
        let flood = Flood { senders, ..TEN_TIMES };
        let [popular, fresh] = fragile(Limit::On, flood, ENDS).await;
        let [popular, fresh] = [popular, fresh].map(|tally| tally.served(FLOOD_BEGINS, secs(10)));
        println!("{senders:?}: {popular:.1}% of known keys, {fresh:.1}% of new ones");
        assert!(popular >= 99.0 && fresh >= 70.0, "{senders:?}: {popular}%, {fresh}%");
        assert_flood_does_harm(flood).await;
    }
}

#[tokio::test(start_paused = true)]
async fn known_keys_are_served_when_no_caller_can_be_told_from_another() {
    let flood = Flood { senders: Senders::Unknown, ..TEN_TIMES };
    let [popular, _] = fragile(Limit::On, flood, ENDS).await;
    let served = popular.served(FLOOD_BEGINS, secs(1));
    println!("no identity: {served:.1}% of known keys within 1 s");
    assert!(served >= 99.0, "{served}%");
    assert_flood_does_harm(flood).await;
}

#[tokio::test(start_paused = true)]
async fn a_stall_of_the_origin_in_a_flood_is_soon_over() {
    for (stall, service_time) in [(secs(3), ms(40)), (secs(6), ms(40)), (secs(0), ms(55))] {
        let locked = FLOOD_BEGINS + secs(1)..FLOOD_BEGINS + secs(1) + stall;
        // The visitors' own requests pile up too, and the origin has as much to spare as they use.
        let recovered = locked.end + stall + secs(3);
        assert_recovers(Plan { locked, service_time, ..FRAGILE }, recovered).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_begins_during_a_stall_is_not_let_in_all_at_once() {
    let locked = FLOOD_BEGINS - ms(500)..FLOOD_BEGINS + ms(2500);
    let recovered = locked.end + secs(6);
    assert_recovers(Plan { locked, ..FRAGILE }, recovered).await;
}

async fn assert_recovers(plan: Plan, recovered: Duration) {
    let served = async |limit: Limit| {
        let app = App::drop_in(&limit.start(Keyspace::urls()), Origin::new(plan.clone()));
        let [popular, fresh] = run(&app, ON_CONNECTIONS, ENDS).await;
        popular.and(&fresh).served(recovered, secs(1))
    };
    let (limited, unlimited) = (served(Limit::On).await, served(Limit::Off).await);
    println!("a stall over {:?}: {limited:.1}% within 1 s", plan.locked);
    assert!(limited >= 98.0 && unlimited < 10.0, "{limited}%, and {unlimited}% with no limit");
}

#[tokio::test(start_paused = true)]
async fn misses_per_second_keeps_a_flood_from_using_up_a_quota() {
    let served = async |urls: tower_miss_guard::KeyspaceBuilder<_>| {
        let origin = Origin::new(Plan { workers: 10_000, quota_per_minute: 6000, ..FRAGILE });
        let app = App::drop_in(&urls.start().unwrap(), origin);
        let [popular, fresh] =
            run(&app, Flood { per_second: Some(500.0), ..TEN_TIMES }, secs(65)).await;
        popular.and(&fresh).served(FLOOD_BEGINS, secs(1))
    };
    let capped = served(Keyspace::urls().misses_per_second(30)).await;
    println!("quota: {capped:.1}%");
    assert!(capped >= 99.0, "{capped}%");
    assert!(served(Keyspace::urls()).await < 60.0);
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_no_place_taken_once_a_flood_has_hung_up() {
    let urls = Keyspace::urls().start().unwrap();
    let app = App::drop_in(&urls, Origin::new(FRAGILE));
    let hang_up = |key| app.send(request(Method::GET, MISSING + key, Some(FLOODER)), ms(5));
    futures::future::join_all((0..10).map(hang_up)).await;
    assert_eq!(urls.report().limit.places_taken, 10);
    tokio::time::sleep(secs(1)).await;
    assert_eq!(urls.report().limit.places_taken, 0);
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_the_limit_at_work_and_names_the_flooder() {
    let urls = Keyspace::urls().start().unwrap();
    let app = App::drop_in(&urls, Origin::new(FRAGILE));
    let midway = async {
        tokio::time::sleep(secs(19)).await;
        urls.report()
    };
    let (_, report) = tokio::join!(run(&app, TEN_TIMES, secs(20)), midway);

    let limit = &report.limit;
    assert!(limit.armed && limit.places <= 16 && limit.places_taken > 0, "{limit:?}");
    assert!(limit.waiting > 4000 && limit.refused > 3000 && limit.mean_wait_seconds > 4.0);
    assert_eq!(report.total.refused, limit.refused);
    assert_ne!(report.alarm, AlarmState::Quiet);
    assert!(matches!(report.missing.advice, Advice::Limiting { refused: 3000.., .. }));
    assert_eq!(report.missing.callers[0].name, crate::traffic::peer(FLOODER).ip().to_string());

    tokio::time::sleep(secs(70)).await;
    let report = urls.report();
    assert_eq!((report.limit.armed, report.limit.waiting), (false, 0));
    assert_eq!(report.alarm, AlarmState::Quiet);
}
