//! A crowd of first-time visitors, at a site whose only missing URL is its favicon.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;
use tower_miss_guard::BoxError;

use crate::client::{Client, Group, new_page};
use crate::origin::FAVICON;
use crate::visits::{Arrivals, Visit, Visits};

pub const SERVICE_TIME: Duration = Duration::from_millis(800);
const BEFORE: Duration = Duration::from_secs(4);
const FAVICONS_PER_SECOND: f64 = 3.0;
const VISITORS: u16 = 500;
const DEADLINE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr) -> Result<Visits, BoxError> {
    // They connect first, or the proxy's listen queue would decide how long they take.
    let mut visitors: Vec<Client> = Vec::new();
    for visitor in 1..=VISITORS {
        visitors.push(Client::connect(proxy, Group::Newcomers, visitor).await?);
    }
    let browsers: Arrivals = Arrivals {
        group: Group::Regulars,
        per_second: FAVICONS_PER_SECOND,
        until: Instant::now() + BEFORE,
        deadline: DEADLINE,
    };
    browsers.send(proxy, |nth, _| (nth, FAVICON.to_owned())).await?;

    let due: Instant = Instant::now();
    let visit = async |mut client: Client| {
        let path: String = new_page();
        Visit::time(&path, due, DEADLINE, client.get(&path)).await
    };
    Ok(Visits(try_join_all(visitors.into_iter().map(visit)).await?))
}
