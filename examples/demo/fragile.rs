//! How many honest requests a fragile origin serves beside a scanner, with and without the crate.

use tower_miss_guard::{BoxError, Keyspace};

use crate::callers::{
    HONEST_CALLERS, HONEST_PER_SECOND, PATIENCE, SCANNER_CONNECTIONS, honest, scanner,
};
use crate::origin::{WORK, WORKERS, origin, shielded};
use crate::setup::Guarded;

/// Before the scanner comes. These requests are not counted.
const CALM_SECONDS: u32 = 5;
const SECONDS: u32 = 30;
pub const HONEST_REQUESTS: u32 = SECONDS * HONEST_PER_SECOND;

/// Of `HONEST_REQUESTS`.
pub struct Served {
    pub no_scanner: usize,
    pub without: usize,
    pub with: usize,
}

/// The origin's work is only a wait, so this runs on a clock that skips waits. It ends at once, and
/// its figures do not depend on the machine's speed.
#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn compare() -> Result<Served, BoxError> {
    Ok(Served {
        no_scanner: honest(origin(), SECONDS).await,
        without: beside_scanner(origin()).await,
        with: beside_scanner(shielded(&Keyspace::urls().start()?)).await,
    })
}

async fn beside_scanner(service: Guarded) -> usize {
    honest(service.clone(), CALM_SECONDS).await;
    tokio::join!(honest(service.clone(), SECONDS), scanner(service, SECONDS)).0
}

pub fn print_table(served: &Served) {
    println!(
        "\nA fragile origin has {WORKERS} workers that take {WORK:?} a request, and no query to list or \
         confirm ids.\n{HONEST_CALLERS} honest callers send {HONEST_PER_SECOND} requests a second, and \
         one scanner guesses ids on {SCANNER_CONNECTIONS} connections,\nfor {SECONDS}s of simulated \
         time.\n"
    );
    println!("origin                     honest requests served within {PATIENCE:?}");
    for (name, count) in [
        ("with no scanner", served.no_scanner),
        ("scanned, unprotected", served.without),
        ("scanned, with the drop-in", served.with),
    ] {
        let percent = 100.0 * count as f64 / f64::from(HONEST_REQUESTS);
        println!("{name:<27}{count:>11} of {HONEST_REQUESTS}{percent:>12.1}%");
    }
}
