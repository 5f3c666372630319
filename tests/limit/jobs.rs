//! Honest traffic that mostly misses is not refused, and keeps its pace where storage has room.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, StatusCode};

use crate::harmless::{HONEST, assert_as_good_as_unguarded};
use crate::support::origin::{Fault, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{App, Call, Entry, FLOODER, Guard, Log, REGULARS, beside_control};

const RUN: Range<Duration> = secs(0)..secs(6);

fn roomy() -> Plan {
    Plan::elastic(ms(60)).spread(0.5)
}

/// Thirty runners ask a build cache for files, and 70% of those are missing.
fn runners(app: &App, per_second: f64) {
    app.arrivals(per_second, secs(0)..secs(30), |number, rng| {
        Call::missing_with(0.7, number, rng).from(number % 30).deadline(secs(30)).group(HONEST)
    });
}

#[tokio::test(start_paused = true)]
async fn a_build_cache_with_noisy_latency_is_as_good_as_unguarded() {
    for mean in [ms(50), ms(500)] {
        let plan: Plan = Plan::elastic(mean).spread(1.0);
        let logs: [Log; 2] = beside_control(Guard::DropIn, plan, |app| runners(app, 200.0)).await;
        assert_as_good_as_unguarded(&format!("a mean of {mean:?}"), &logs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_build_cache_that_becomes_ten_times_slower_is_as_good_as_unguarded() {
    for spread in [0.0, 1.0] {
        let plan: Plan = Plan::elastic(ms(30)).spread(spread);
        let plan: Plan = plan.with(Fault::Slowdown(10.0), secs(10)..secs(30));
        let logs: [Log; 2] = beside_control(Guard::DropIn, plan, |app| runners(app, 200.0)).await;
        assert_as_good_as_unguarded(&format!("a spread of {spread}"), &logs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_client_that_gets_500s_costs_a_build_caches_other_users_nothing() {
    let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::elastic(ms(60)), |app| {
        runners(app, 150.0);
        app.arrivals(150.0, secs(10)..secs(30), |number, _| {
            Call::fresh(number).from(FLOODER).answered(StatusCode::INTERNAL_SERVER_ERROR).size(0.1)
        });
    })
    .await;
    assert_as_good_as_unguarded("a broken client", &logs);
}

/// Nine in ten of the files that a build asks for are missing.
fn build(number: u64, rng: &mut Rng) -> Call {
    Call::missing_with(0.9, number, rng).from(FLOODER)
}

/// How many answers a job got behind the drop-in, as a percentage of those that it got unguarded.
/// It must get no refusal.
async fn pace(plan: Plan, job: impl Fn(&App)) -> f64 {
    pace_since(secs(0), plan, job).await
}

async fn pace_since(since: Duration, plan: Plan, job: impl Fn(&App)) -> f64 {
    let logs: [Log; 2] = beside_control(Guard::DropIn, plan, job).await;
    assert_eq!(logs[0].count(Entry::is_refused), 0);
    let [guarded, control] = logs.map(|log| log.sent_since(since).count(Entry::is_served));
    100.0 * guarded as f64 / control as f64
}

#[tokio::test(start_paused = true)]
async fn a_build_that_mostly_misses_keeps_its_pace() {
    let pace: f64 = pace(roomy(), |app| app.connections(100, RUN, build)).await;
    assert!(pace >= 95.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn eight_builds_at_one_address_reach_their_pace_within_two_seconds() {
    let job = |app: &App| app.connections(800, secs(0)..secs(3), build);
    let pace: f64 = pace_since(secs(2), roomy(), job).await;
    assert!(pace >= 95.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_slows_down_by_itself_costs_a_build_nothing_more() {
    let plan: Plan = roomy().with(Fault::Slowdown(4.0), secs(5)..secs(20));
    let pace: f64 = pace(plan, |app| app.connections(100, secs(0)..secs(20), build)).await;
    assert!(pace >= 95.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn a_build_is_not_refused_while_its_store_is_down_and_then_regains_its_pace() {
    let plan: Plan = roomy().with(Fault::Errors(1.0), secs(2)..secs(7));
    let job = |app: &App| app.connections(100, secs(0)..secs(12), build);
    let pace: f64 = pace_since(secs(9), plan, job).await;
    assert!(pace >= 95.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_takes_seconds_to_answer_gets_no_refusals() {
    let plan: Plan = Plan::elastic(secs(2)).spread(0.1);
    let pace: f64 = pace(plan, |app| app.connections(100, secs(0)..secs(60), build)).await;
    assert!(pace >= 80.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_that_deletes_keys_which_are_half_gone_keeps_its_pace() {
    let delete = |number: u64, rng: &mut Rng| {
        Call::missing_with(0.5, number, rng).method(Method::DELETE).from(1)
    };
    for connections in [1, 50] {
        let pace: f64 = pace(roomy(), |app| app.connections(connections, RUN, delete)).await;
        assert!(pace >= 95.0, "{connections} connections: {pace}%");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_token_has_expired_gets_its_401s_at_its_usual_pace() {
    let expired =
        |number: u64, _: &mut Rng| Call::fresh(number).from(1).answered(StatusCode::UNAUTHORIZED);
    let pace: f64 = pace(roomy(), |app| app.connections(100, RUN, expired)).await;
    assert!(pace >= 95.0, "{pace}%");
}

#[tokio::test(start_paused = true)]
async fn a_screen_that_asks_for_missing_images_does_not_wait() {
    let app: App = App::start(Guard::DropIn, roomy());
    app.arrivals(30.0, secs(0)..secs(20), |number, _| Call::missing(number).from(1));
    let log: Log = app.finish().await;
    assert_eq!(log.served(), 100.0);
    assert!(app.report().limit.armed);
    assert_eq!(app.report().limit.waited, 0);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_saturates_the_origin_is_slowed_and_others_are_served() {
    let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::FRAGILE, |app| {
        app.regulars(50.0, secs(0)..secs(40));
        app.connections(100, secs(10)..secs(40), build);
    })
    .await;
    let job: Log = logs[0].only(|entry| entry.call.group != REGULARS);
    assert_eq!(job.count(Entry::is_refused), 0);
    assert!(job.len() > 900, "the job got {} answers", job.len());
    let [guarded, control] =
        logs.map(|log| log.group(REGULARS).sent_since(secs(14)).served_within(secs(1)));
    assert!(guarded >= 99.0 && control < 10.0, "{guarded}%, and {control}% unguarded");
}
