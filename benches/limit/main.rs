//! The miss limit on real sockets: `hyper_proxy` with no flags, beside no guard, a concurrency limit
//! and nginx's `limit_req`. A flood meets a fragile origin, and an honest job a healthy one.
//!
//! `cargo bench --all-features --bench limit` takes about 5 minutes. Add `-- one`, `-- many` or
//! `-- job` for one table. It needs Linux, nginx, and `ulimit -n` of 8,192 or more.

mod client;
#[path = "../../tests/support/examples.rs"]
mod examples;
mod flood;
mod job;
mod origin;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/servers/process.rs"]
mod process;
mod proxy;

use std::time::Duration;

use tower_miss_guard::BoxError;

use self::flood::{Flood, Served};
use self::origin::Origin;
use self::proxy::Setup;

const TARGET_SERVED: f64 = 0.98;
const TARGET_PACE: f64 = 0.9;

fn main() -> Result<(), BoxError> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let all = ["one", "many", "job"].map(String::from);
    for table in if chosen.is_empty() { &all[..] } else { &chosen } {
        match table.as_str() {
            "one" => compare_floods(Flood { addresses: 1, connections: 1000 })?,
            "many" => compare_floods(Flood { addresses: 2000, connections: 2000 })?,
            "job" => compare_jobs()?,
            _ => return Err(format!("expected one of {all:?}, not {table:?}").into()),
        }
        println!("load average: {}\n", std::fs::read_to_string("/proc/loadavg")?.trim());
    }
    Ok(())
}

fn compare_floods(flood: Flood) -> Result<(), BoxError> {
    println!(
        "Fragile origin. Flood: {} connections, addresses: {}",
        flood.connections, flood.addresses
    );
    println!(
        "set-up           regulars' requests  served in 1 s  median     p99  newcomers served"
    );
    for setup in Setup::ALL {
        let origin = Origin::fragile()?;
        let proxy = setup.start(origin.address)?;
        let Served { regulars, newcomers } = flood::run(proxy.server.address, flood)?;
        println!(
            "{:<17}{:>18}{:>14.1}%{:>8}{:>8}{:>10.0}% of {}",
            setup.name(),
            regulars.len(),
            regulars.served_share() * 100.0,
            shown(regulars.percentile(50)),
            shown(regulars.percentile(99)),
            newcomers.served_share() * 100.0,
            newcomers.len(),
        );
        if setup == Setup::MissLimit {
            let target = format!("{:.0}% of regulars' requests served", TARGET_SERVED * 100.0);
            print_target(&target, regulars.served_share() >= TARGET_SERVED);
        }
    }
    Ok(())
}

fn compare_jobs() -> Result<(), BoxError> {
    println!("Healthy origin. An honest job that mostly misses");
    println!("set-up           answers/s  of unguarded  refusals");
    let mut unguarded = None;
    for setup in Setup::ALL {
        let origin = Origin::healthy()?;
        let proxy = setup.start(origin.address)?;
        let job::Pace { answers_per_second, refusals } = job::run(proxy.server.address)?;
        let share = answers_per_second / *unguarded.get_or_insert(answers_per_second);
        let (name, percent) = (setup.name(), share * 100.0);
        println!("{name:<17}{answers_per_second:>9.0}{percent:>13.1}%{refusals:>10}");
        if setup == Setup::MissLimit {
            let target = format!("no refusal and {:.0}% of the pace", TARGET_PACE * 100.0);
            print_target(&target, refusals == 0 && share >= TARGET_PACE);
        }
    }
    Ok(())
}

fn shown(latency: Option<Duration>) -> String {
    latency.map_or("> 1 s".into(), |latency| format!("{} ms", latency.as_millis()))
}

fn print_target(target: &str, is_met: bool) {
    println!("target, {target}: {}", if is_met { "met" } else { "MISSED" });
}
