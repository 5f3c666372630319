//! Honest traffic that misses a lot is not refused, and keeps its pace where storage has room.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, Request, StatusCode};
use tokio::time::sleep;
use tower_miss_guard::http::{by_request, by_url};
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

use crate::origin::{FRAGILE, Origin, Plan, ROOMY, ms, secs};
use crate::traffic::{
    App, FRESH, Limit, MISSING, Tally, VISITORS, get, key_of, look_up, request, respond,
};

const RUN: Range<Duration> = secs(0)..secs(20);
const REFUSED: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

/// Nine in ten of the files that a build asks for are missing.
async fn build(app: &App, connections: u64, during: Range<Duration>) -> Tally {
    let keys = app.clone();
    let next = move |rng: &mut Rng| {
        get(keys.unused_key(if rng.u8(..10) == 0 { FRESH.start } else { MISSING }), Some(100_000))
    };
    app.connections(connections, during, next).await
}

/// The job's pace with the limit, as a percentage of its unguarded pace. It must get no refusal.
async fn pace(plan: Plan, job: impl AsyncFn(App) -> Tally) -> f64 {
    let (mut done, urls) = (Vec::new(), Keyspace::urls().start().unwrap());
    for is_guarded in [true, false] {
        let origin = Origin::new(plan.clone());
        let app = if is_guarded { App::drop_in(&urls, origin) } else { App::unguarded(origin) };
        let tally = job(app).await;
        assert_eq!(tally.count(REFUSED), 0);
        done.push((tally.count(StatusCode::OK) + tally.count(StatusCode::NOT_FOUND)) as f64);
    }
    println!("{:.1}% of the pace", 100.0 * done[0] / done[1]);
    100.0 * done[0] / done[1]
}

#[tokio::test(start_paused = true)]
async fn a_build_that_mostly_misses_keeps_its_pace() {
    assert!(pace(ROOMY, async |app| build(&app, 100, RUN).await).await >= 95.0);
}

#[tokio::test(start_paused = true)]
async fn eight_builds_at_one_address_keep_their_pace() {
    assert!(pace(ROOMY, async |app| build(&app, 800, RUN).await).await >= 95.0);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_slows_down_by_itself_costs_a_build_nothing_more() {
    let plan = Plan { four_times_slower: secs(5)..secs(20), ..ROOMY };
    assert!(pace(plan, async |app| build(&app, 100, RUN).await).await >= 95.0);
}

#[tokio::test(start_paused = true)]
async fn a_build_is_not_refused_while_its_store_is_down_and_then_regains_its_pace() {
    let plan = Plan { down: secs(5)..secs(10), ..ROOMY };
    assert!(pace(plan, async |app| build(&app, 100, RUN).await).await >= 95.0);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_takes_seconds_to_answer_gets_no_refusals() {
    let plan = Plan { service_time: ms(2000), spread: 0.1, ..ROOMY };
    assert!(pace(plan, async |app| build(&app, 100, secs(0)..secs(60)).await).await >= 80.0);
}

#[tokio::test(start_paused = true)]
async fn a_screen_that_asks_for_missing_images_does_not_wait() {
    let urls = Keyspace::urls().start().unwrap();
    let (app, images) = (App::drop_in(&urls, Origin::new(ROOMY)), Tally::default());
    let (keys, tally) = (app.clone(), images.clone());
    let next = move |_: &mut _| (get(keys.unused_key(MISSING), Some(1)), secs(10), tally.clone());
    app.arrivals(3, 20.0, RUN, next).await.unwrap();
    assert_eq!(images.count(StatusCode::NOT_FOUND), images.all().len());
    assert_eq!((urls.report().limit.armed, urls.report().limit.waited), (true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_that_deletes_keys_which_are_half_gone_keeps_its_pace() {
    for connections in [1, 50] {
        let clean_up = async |app: App| {
            let keys = app.clone();
            let next = move |rng: &mut Rng| {
                let key = keys.unused_key(if rng.bool() { FRESH.start } else { MISSING });
                request(Method::DELETE, key, Some(1))
            };
            app.connections(connections, RUN, next).await
        };
        assert!(pace(ROOMY, clean_up).await >= 95.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_saturates_the_origin_is_slowed_and_others_are_served() {
    let run = async |limit: Limit| {
        let app = App::drop_in(&limit.start(Keyspace::urls()), Origin::new(FRAGILE));
        let (job, [popular, fresh]) =
            tokio::join!(build(&app, 100, secs(10)..secs(40)), app.visitors(VISITORS, secs(40)));
        (job, popular.and(&fresh).served(secs(10), ms(500)))
    };
    let (job, served) = run(Limit::On).await;
    println!("{} answers for the job, and {served:.1}% of others' within 500 ms", job.all().len());
    assert_eq!(job.count(REFUSED), 0);
    assert!(job.all().len() > 900 && served >= 99.0, "{served}%");
    assert!(run(Limit::Off).await.1 < 10.0);
}

/// Keys from here on hold their request open for up to a minute, as long polls and slow uploads do.
const HELD_OPEN: u64 = 1_500_000;

fn with_long_requests(origin: Origin) -> impl Fn(Request<String>) -> LookUp + Clone {
    move |request| {
        let (origin, key) = (origin.clone(), key_of(&request).parse().unwrap());
        Box::pin(async move {
            if (HELD_OPEN..MISSING).contains(&key) {
                sleep(secs(15 + key % 45)).await;
            }
            look_up(origin, request).await
        })
    }
}

type LookUp =
    futures::future::BoxFuture<'static, Result<http::Response<String>, std::convert::Infallible>>;

/// Sends 100 requests a second with no caller, and asserts that the short ones are served as usual.
async fn assert_short_requests_are_unharmed(
    app: &App,
    key: impl Fn(&App, &mut Rng) -> (Method, u64) + Send + 'static,
) {
    let (keys, (short, long)) = (app.clone(), <(Tally, Tally)>::default());
    let tallies = (short.clone(), long.clone());
    let next = move |rng: &mut Rng| {
        let (method, key) = key(&keys, rng);
        let tally = if (HELD_OPEN..MISSING).contains(&key) { &tallies.1 } else { &tallies.0 };
        (request(method, key, None), secs(100), tally.clone())
    };
    app.arrivals(3, 100.0, secs(0)..secs(60), next).await.unwrap();
    assert_eq!(short.and(&long).count(REFUSED), 0);
    // The limit takes a few seconds to make room for 40 new long polls a second.
    let settled: Vec<_> = short.all().into_iter().filter(|short| short.sent >= secs(10)).collect();
    let mean = settled.iter().map(|short| short.took).sum::<Duration>() / settled.len() as u32;
    println!("short requests took {mean:?}");
    assert!(mean <= ms(63), "{mean:?}");
}

#[tokio::test(start_paused = true)]
async fn long_polls_streams_and_slow_uploads_block_nothing() {
    for long_share in [2, 10, 40] {
        let urls = Keyspace::urls().start().unwrap();
        let app = App::new(&urls, by_url(), with_long_requests(Origin::new(ROOMY)));
        assert_short_requests_are_unharmed(&app, move |app, rng| match rng.u8(..100) {
            ..15 => (Method::GET, app.unused_key(MISSING)),
            15..20 => (Method::GET, 0),
            20..22 => (Method::POST, app.unused_key(HELD_OPEN)),
            share if share < 22 + long_share => (Method::GET, app.unused_key(HELD_OPEN)),
            _ => (Method::GET, app.unused_key(FRESH.start)),
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_rejects_half_of_all_lookups_holds_nothing_back() {
    let existing = Source::keys((0..1000).chain(HELD_OPEN..HELD_OPEN + 1000));
    let rows = Keyspace::builder("rows").filter(Filter::bloom(existing, NewKeys::Announced));
    let rows = rows.start().unwrap();
    let by_id = by_request(|request| key_of(request).parse::<u64>().ok()).existence_is_public();
    let app = App::new(&rows, by_id, with_long_requests(Origin::new(ROOMY)));
    assert_short_requests_are_unharmed(&app, |app, rng| match rng.u8(..100) {
        ..50 => (Method::GET, app.unused_key(MISSING)),
        50..55 => (Method::GET, HELD_OPEN + rng.u64(..1000)),
        _ => (Method::GET, rng.u64(..1000)),
    })
    .await;
    assert_eq!(rows.report().limit.waited, 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_401s_neither_arms_the_limit_nor_costs_its_caller() {
    let urls = Keyspace::urls().start().unwrap();
    let app = App::new(&urls, by_url(), async |_| {
        sleep(ms(60)).await;
        respond(StatusCode::UNAUTHORIZED)
    });
    let tally = build(&app, 100, RUN).await;
    assert_eq!(tally.count(StatusCode::UNAUTHORIZED), tally.all().len());
    assert!(tally.all().len() > 100 * 20_000 / 61 * 95 / 100 && !urls.report().limit.armed);
}
