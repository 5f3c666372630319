//! The miss limit on real sockets: `hyper_proxy` with no flags, beside no guard and two peers, a
//! concurrency limit and nginx's `limit_req`.
//!
//! `cargo bench --all-features --bench limit` takes about 4 minutes. Words after `--` pick its parts:
//!
//! | Word | Part | Seconds |
//! |---|---|---|
//! | `one` | A flood from one address, on a fragile origin | 85 |
//! | `many` | A flood from 2,000 addresses | 85 |
//! | `job` | An honest job that mostly misses, on a healthy origin | 40 |
//! | `pause` | The origin pauses for longer than clients wait | 30 |
//! | `crowd` | 500 visitors come at once, after a few 404s for a favicon | 10 |
//!
//! The word `no-peers` leaves the peers out of the first three, which halves their time. The
//! benchmark needs Linux, nginx, and `ulimit -n` of 8,192 or more.

mod client;
mod crowd;
#[path = "../../tests/support/examples.rs"]
mod examples;
mod flood;
mod job;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/servers/nginx.rs"]
mod nginx;
mod origin;
mod pause;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/servers/process.rs"]
mod process;
mod proxy;
mod visits;

use std::net::SocketAddr;
use std::time::Duration;

use tower_miss_guard::BoxError;

use self::flood::{Flood, Served};
use self::job::Pace;
use self::origin::Origin;
use self::proxy::{Proxy, Setup};
use self::visits::Visits;

const PARTS: [&str; 5] = ["one", "many", "job", "pause", "crowd"];
const NO_PEERS: &str = "no-peers";
const TARGET_SERVED_PERCENT: f64 = 98.0;
const TARGET_PACE_PERCENT: f64 = 90.0;

fn main() -> Result<(), BoxError> {
    let words: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let mut setups: &[Setup] = Setup::ALL;
    let mut parts: Vec<&str> = Vec::new();
    for word in &words {
        match word.as_str() {
            NO_PEERS => setups = Setup::WITHOUT_PEERS,
            part if PARTS.contains(&part) => parts.push(part),
            _ => {
                return Err(
                    format!("expected {NO_PEERS:?} or one of {PARTS:?}, not {word:?}").into()
                );
            }
        }
    }
    if parts.is_empty() {
        parts.extend(PARTS);
    }
    for part in parts {
        match part {
            "one" => compare_floods(setups, Flood { addresses: 1, connections: 1000 })?,
            "many" => compare_floods(setups, Flood { addresses: 2000, connections: 2000 })?,
            "job" => compare_jobs(setups)?,
            "pause" => {
                println!("A pause of 3 s, with deadlines of 2 s and no 404. The requests after it");
                compare_honest_traffic(pause::SERVICE_TIME, pause::run)?;
            }
            _ => {
                println!("A missing favicon, and then 500 visitors at once");
                compare_honest_traffic(crowd::SERVICE_TIME, |proxy, _| crowd::run(proxy))?;
            }
        }
        println!("load average: {}\n", std::fs::read_to_string("/proc/loadavg")?.trim());
    }
    Ok(())
}

fn compare_floods(setups: &[Setup], flood: Flood) -> Result<(), BoxError> {
    println!(
        "Fragile origin. Flood: {} connections, addresses: {}",
        flood.connections, flood.addresses
    );
    println!(
        "set-up           regulars' requests  served in 1 s    median       p99  newcomers served"
    );
    for &setup in setups {
        let origin: Origin = Origin::fragile()?;
        let proxy: Proxy = setup.start(origin.address);
        let Served { regulars, newcomers } = flood::run(proxy.address(), flood)?;
        println!(
            "{:<17}{:>18}{:>14.1}%{:>10}{:>10}{:>10.0}% of {}",
            setup.name(),
            regulars.len(),
            regulars.served_percent(),
            shown(regulars.percentile(50)),
            shown(regulars.percentile(99)),
            newcomers.served_percent(),
            newcomers.len(),
        );
        if setup == Setup::MissLimit {
            let target: String = format!("{TARGET_SERVED_PERCENT}% of regulars' requests served");
            print_target(&target, regulars.served_percent() >= TARGET_SERVED_PERCENT);
        }
    }
    Ok(())
}

fn compare_jobs(setups: &[Setup]) -> Result<(), BoxError> {
    println!("Healthy origin. An honest job that mostly misses");
    println!("set-up           answers/s  of unguarded  refusals");
    let mut unguarded: Option<f64> = None;
    for &setup in setups {
        let origin: Origin = Origin::healthy(job::SERVICE_TIME)?;
        let proxy: Proxy = setup.start(origin.address);
        let Pace { answers_per_second, refusals } = job::run(proxy.address())?;
        let percent: f64 =
            100.0 * answers_per_second / *unguarded.get_or_insert(answers_per_second);
        println!("{:<17}{answers_per_second:>9.0}{percent:>13.1}%{refusals:>10}", setup.name());
        if setup == Setup::MissLimit {
            let target: String = format!("no refusal and {TARGET_PACE_PERCENT}% of the pace");
            print_target(&target, refusals == 0 && percent >= TARGET_PACE_PERCENT);
        }
    }
    Ok(())
}

/// Runs traffic that the limit should leave alone, on a healthy origin.
fn compare_honest_traffic(
    service_time: Duration,
    run: fn(SocketAddr, &Origin) -> Result<Visits, BoxError>,
) -> Result<(), BoxError> {
    println!("set-up           requests  served  refusals    median       p99");
    let measure = |setup: Setup| {
        let origin: Origin = Origin::healthy(service_time)?;
        let proxy: Proxy = setup.start(origin.address);
        let visits: Visits = run(proxy.address(), &origin)?;
        println!(
            "{:<17}{:>8}{:>7.1}%{:>10}{:>10}{:>10}",
            setup.name(),
            visits.len(),
            visits.served_percent(),
            visits.refusals(),
            shown(visits.percentile(50)),
            shown(visits.percentile(99)),
        );
        Ok::<Visits, BoxError>(visits)
    };
    let control: Visits = measure(Setup::Unguarded)?;
    let guarded: Visits = measure(Setup::MissLimit)?;
    let is_as_quick: bool = match (guarded.percentile(99), control.percentile(99)) {
        (Some(guarded), Some(control)) => guarded <= control.mul_f64(1.5),
        _ => false,
    };
    let target: &str = "no refusal, and a p99 within 1.5 times the unguarded one";
    print_target(target, guarded.refusals() == 0 && is_as_quick);
    Ok(())
}

fn shown(latency: Option<Duration>) -> String {
    match latency {
        Some(latency) => format!("{} ms", latency.as_millis()),
        None => "unserved".to_owned(),
    }
}

fn print_target(target: &str, is_met: bool) {
    println!("target, {target}: {}", if is_met { "met" } else { "MISSED" });
}
