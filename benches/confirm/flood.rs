//! What a steady flood costs the database.

use std::net::SocketAddr;
use std::time::Duration;

use tower_miss_guard::BoxError;

use crate::database::Database;
use crate::load::{Load, Readers, p99};
use crate::service::Service;

const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(5);
/// What the guarded service may cost: statements a second, plus a share of the flood.
const TARGET_STATEMENTS: (f64, f64) = (110.0, 0.002);

pub struct Figures {
    pub flood_per_second: f64,
    pub statements_per_second: f64,
    pub settings_per_second: f64,
    pub cpu_micros_per_miss: f64,
    pub existing_p99_ms: f64,
    pub flood_refused: u64,
    pub existing_refused: u64,
}

pub fn compare(database: &Database<'_>, service: &Service) -> Result<(), BoxError> {
    println!(
        "connections  set-up       404s/s  statements/s  of them settings  CPU a miss (µs)  existing p99 (ms)  refused: flood  existing"
    );
    for connections in [64, 1000] {
        let row = |name, server: SocketAddr| -> Result<Figures, BoxError> {
            let load =
                Load::connect(server, connections, Readers::AtOwnAddresses, service.ids.clone())?;
            let figures = measure(database, &load)?;
            println!(
                "{connections:>11}  {name:<10}{:>9.0}{:>14.0}{:>18.0}{:>17.1}{:>19.1}{:>16}{:>10}",
                figures.flood_per_second,
                figures.statements_per_second,
                figures.settings_per_second,
                figures.cpu_micros_per_miss,
                figures.existing_p99_ms,
                figures.flood_refused,
                figures.existing_refused,
            );
            Ok(figures)
        };
        let peer = row("unguarded", service.unguarded)?;
        let ours = row("guarded", service.guarded)?;
        let allowed = TARGET_STATEMENTS.0 + TARGET_STATEMENTS.1 * ours.flood_per_second;
        println!(
            "{:13}target, at most {allowed:.0} statements/s: {}; CPU a miss is 1/{:.1} of the peer's",
            "",
            if ours.statements_per_second <= allowed { "met" } else { "MISSED" },
            peer.cpu_micros_per_miss / ours.cpu_micros_per_miss,
        );
    }
    Ok(())
}

pub fn measure(database: &Database<'_>, load: &Load) -> Result<Figures, BoxError> {
    load.run(WARM_UP)?;
    let before = database.cost_so_far(0)?;
    let served = load.run(MEASURED)?;
    let found = served.reads.iter().filter(|read| read.is_served).count() as u64;
    let cost = database.cost_so_far(found)?.since(&before);
    Ok(Figures {
        flood_per_second: served.missing as f64 / served.seconds,
        statements_per_second: cost.statements as f64 / served.seconds,
        settings_per_second: cost.settings as f64 / served.seconds,
        cpu_micros_per_miss: cost.cpu.as_secs_f64() * 1e6 / served.missing as f64,
        existing_p99_ms: p99(&served.reads).as_secs_f64() * 1e3,
        flood_refused: served.refused,
        existing_refused: served.reads.len() as u64 - found,
    })
}
