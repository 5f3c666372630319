//! Honest traffic that seldom misses fares as well as it does with no guard.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use http::Method;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

use crate::support::origin::{Fault, Origin, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{
    App, Call, Entry, FLOODER, Guard, Log, SCANNED, beside_control, by_id,
};

pub const HONEST: &str = "honest";

/// Compares the calls in the group [`HONEST`].
#[track_caller]
pub fn assert_as_good_as_unguarded(case: &str, [guarded, control]: &[Log; 2]) {
    let guarded: Log = guarded.group(HONEST);
    let control: Log = control.group(HONEST);
    let figures = |log: &Log| {
        format!(
            "{:.1}% served, p50 {:?}, p99 {:?}",
            log.served(),
            log.percentile(50),
            log.percentile(99)
        )
    };
    let refused: usize = guarded.count(Entry::is_refused);
    let summary: String = format!(
        "{case}: {refused} refused, {}; unguarded: {}",
        figures(&guarded),
        figures(&control)
    );
    println!("{summary}");
    assert_eq!(refused, 0, "{summary}");
    assert!(guarded.served() >= control.served() - 0.5, "{summary}");
    assert!(guarded.percentile(50) <= control.percentile(50).mul_f64(1.2) + ms(10), "{summary}");
    assert!(guarded.percentile(99) <= control.percentile(99).mul_f64(1.5) + ms(100), "{summary}");
}

/// No request misses, each is for a key that the guard has not seen, and clients wait for 2 s.
async fn assert_a_pause_does_no_lasting_harm(guard: Guard, pause_begins: Duration) {
    let pause_ends: Duration = pause_begins + secs(3);
    for callers in [4, 5000] {
        let plan: Plan = Plan::elastic(ms(200)).with(Fault::Pause, pause_begins..pause_ends);
        let logs: [Log; 2] = beside_control(guard, plan, |app| {
            app.arrivals(200.0, secs(0)..pause_ends + secs(6), move |number, rng| {
                Call::fresh(number).from(rng.u64(..callers)).deadline(secs(2)).group(HONEST)
            });
        })
        .await;
        let case: String = format!("{guard:?}, {callers} callers");
        assert!(logs[1].served() < 95.0, "{case}: the pause made no client hang up");
        assert_eq!(logs[0].sent_since(pause_ends).served(), 100.0, "{case}");
        // A table's new rows wait for its query, which is paused too.
        let since: Duration = if guard == Guard::Table { pause_ends } else { secs(0) };
        assert_as_good_as_unguarded(&case, &logs.map(|log| log.sent_since(since)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_makes_clients_hang_up_ends_when_the_origin_resumes() {
    for guard in [Guard::DropIn, Guard::Table, Guard::PrivateTable] {
        assert_a_pause_does_no_lasting_harm(guard, secs(6)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_in_a_pause_serves_everyone_after_it() {
    assert_a_pause_does_no_lasting_harm(Guard::DropIn, secs(0)).await;
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn a_pause_behind_grpc_ends_when_the_origin_resumes() {
    assert_a_pause_does_no_lasting_harm(Guard::Grpc, secs(6)).await;
    assert_a_pause_does_no_lasting_harm(Guard::Grpc, secs(0)).await;
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_under_full_load_meets_its_clients_deadlines() {
    for callers in [4, 1_000_000] {
        let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::elastic(ms(300)), |app| {
            app.arrivals(500.0, secs(0)..secs(6), move |number, rng| {
                Call::fresh(number).from(rng.u64(..callers)).deadline(secs(1)).group(HONEST)
            });
        })
        .await;
        assert_as_good_as_unguarded(&format!("{callers} callers"), &logs);
    }
}

/// The misses that every site has. Each takes 2 ms.
#[derive(Clone, Copy, Debug)]
enum Noise {
    Favicon,
    Scanner,
}

/// Runs `crowd` on an origin of 800 ms, beside each kind of noise.
async fn assert_noise_does_the_crowd_no_harm(crowd: impl Fn(&App)) {
    for guard in [Guard::DropIn, Guard::PrivateTable] {
        for noise in [Noise::Favicon, Noise::Scanner] {
            let logs: [Log; 2] = beside_control(guard, Plan::elastic(ms(800)), |app| {
                app.arrivals(3.0, secs(0)..secs(30), move |number, _| match noise {
                    Noise::Favicon => Call::missing(0).from(number).size(0.0025),
                    Noise::Scanner => Call::missing(number).from(FLOODER).size(0.0025),
                });
                crowd(app);
            })
            .await;
            assert_as_good_as_unguarded(&format!("{guard:?}, {noise:?}"), &logs);
            assert_eq!(logs[0].group(HONEST).longest_held(), Duration::ZERO);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn five_hundred_visitors_who_come_at_once_after_a_few_404s_do_not_wait() {
    assert_noise_does_the_crowd_no_harm(|app| {
        app.burst(500, secs(20), |number, _| Call::fresh(number).from(number).group(HONEST));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn two_thousand_long_polls_after_a_few_404s_do_not_wait() {
    assert_noise_does_the_crowd_no_harm(|app| {
        app.arrivals(400.0, secs(20)..secs(25), |number, _| {
            Call::fresh(number).from(number).size(30.0).deadline(secs(120)).group(HONEST)
        });
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn map_tiles_that_users_cancel_delay_no_others() {
    let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::elastic(ms(120)), |app| {
        app.arrivals(150.0, secs(0)..secs(20), |number, rng| {
            // Forty users are present at a time, and each stays for about 30 tiles.
            let tile: Call = Call::fresh(number).from(number / 30 + rng.u64(..40));
            if rng.f64() < 0.4 { tile.deadline(ms(rng.u64(20..60))) } else { tile.group(HONEST) }
        });
    })
    .await;
    assert_as_good_as_unguarded("tiles", &logs);
    assert_eq!(logs[0].longest_held(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_during_a_crawl_passes_every_health_probe() {
    let kubelet: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
    for guard in [Guard::DropIn, Guard::PrivateTable] {
        let app: App = App::start(guard, Plan::FRAGILE);
        app.arrivals(300.0, secs(0)..secs(12), |number, _| Call::missing(number).from(number));
        for second in 3..12 {
            app.sleep_until(secs(second)).await;
            assert!(app.report().limit.waiting > 0, "{guard:?}: the crawl is not held back");
            let probe: Call = Call::fresh(0).from_address(kubelet).size(0.0).deadline(secs(1));
            let probe: Entry = app.send(probe).await;
            assert!(probe.is_served() && probe.took().is_zero(), "{guard:?}: {probe:?}");
        }
    }
}

/// A long poll or a slow upload, of about 30 s on an origin of 60 ms.
fn long(call: Call) -> Call {
    call.size(500.0).deadline(secs(200))
}

#[tokio::test(start_paused = true)]
async fn long_polls_streams_and_slow_uploads_block_nothing() {
    for long_percent in [2, 10, 40] {
        let logs: [Log; 2] = beside_control(Guard::DropIn, Plan::elastic(ms(60)), |app| {
            app.arrivals(100.0, secs(0)..secs(40), move |number, rng| match rng.u8(..100) {
                0..15 => Call::missing(number).group(HONEST),
                15..20 => Call::get(0).group(HONEST),
                20..22 => long(Call::fresh(number).method(Method::POST)),
                percent if percent < 22 + long_percent => long(Call::fresh(number)),
                _ => Call::fresh(number).group(HONEST),
            });
        })
        .await;
        assert_as_good_as_unguarded(&format!("{long_percent}% long"), &logs);
        assert_eq!(logs[0].served(), 100.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_rejects_half_of_all_lookups_holds_nothing_back() {
    let filter: Filter<u64> = Filter::bloom(Source::keys(SCANNED), NewKeys::Announced);
    let app: App = App::protect(
        Keyspace::builder("rows").filter(filter),
        by_id().existence_is_public(),
        Origin::new(Plan::elastic(ms(60))),
    );
    let mut polled: Range<u64> = 1000..SCANNED.end;
    app.arrivals(100.0, secs(0)..secs(40), move |number, rng| match rng.u8(..100) {
        0..50 => Call::missing(number),
        // Equal requests wait for each other, so a long poll has a key to itself.
        50..55 => long(Call::get(polled.next().unwrap())),
        _ => Call::get(rng.u64(..1000)),
    });
    let log: Log = app.finish().await;
    assert_eq!(log.served(), 100.0);
    assert_eq!(app.report().limit.waited, 0);
}

#[tokio::test(start_paused = true)]
async fn a_wave_from_one_caller_waits_for_its_first_find_and_for_250_ms_at_most() {
    for (service_time, wait) in [(secs(30), ms(250)), (ms(100), ms(100))] {
        let app: App = App::start(Guard::DropIn, Plan::elastic(service_time).spread(0.0));
        app.burst(2000, secs(0), |number, _| Call::fresh(number).from(1).deadline(secs(60)));
        let log: Log = app.finish().await;
        assert_eq!(log.served(), 100.0);
        assert_eq!(log.count(|entry| entry.held().is_zero()), 32);
        let held: Duration = log.longest_held();
        assert!(held <= ms(250) && held.abs_diff(wait) <= ms(25), "{service_time:?}: {held:?}");
    }
}
