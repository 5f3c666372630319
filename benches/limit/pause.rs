//! An origin that pauses for longer than its clients wait. No request misses.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_miss_guard::BoxError;

use crate::client::{Group, new_page};
use crate::origin::Origin;
use crate::visits::{Arrivals, Visits};

pub const SERVICE_TIME: Duration = Duration::from_millis(200);
const BEFORE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_secs(3);
const AFTER: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(2);
const CALLERS: u16 = 4;
const REQUESTS_PER_SECOND: f64 = 200.0;

/// The requests that were sent after the origin had resumed.
#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr, origin: &Origin) -> Result<Visits, BoxError> {
    let arrivals: Arrivals = Arrivals {
        group: Group::Regulars,
        per_second: REQUESTS_PER_SECOND,
        until: Instant::now() + BEFORE + PAUSE + AFTER,
        deadline: DEADLINE,
    };
    let pause = async {
        sleep(BEFORE).await;
        origin.pause(PAUSE).await;
        Instant::now()
    };
    let (visits, resumed) =
        tokio::join!(arrivals.send(proxy, |nth, _| (nth % CALLERS + 1, new_page())), pause);
    let visits: Visits = visits?;
    if visits.served_percent() == 100.0 {
        return Err("the pause made no client hang up".into());
    }
    Ok(visits.since(resumed))
}
