//! A flood of URLs that never repeat, and how honest callers fare beside it.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower_miss_guard::BoxError;

use crate::client::{Client, Group, missing_page, new_page};
use crate::visits::{Arrivals, Visits};

/// The regular callers have the origin to themselves for this long first.
const CALM: Duration = Duration::from_secs(5);
const FLOOD: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(1);
const REGULARS: u16 = 40;
const REGULAR_REQUESTS_PER_SECOND: f64 = 50.0;
const NEWCOMERS_PER_SECOND: f64 = 3.0;
const POPULAR_PAGES: f64 = 1000.0;
/// The least time between a flooding connection's requests. Without it, a proxy that refuses at
/// once would be charged for the flood's use of the processor.
const FLOOD_GAP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Flood {
    pub addresses: u16,
    pub connections: u16,
}

pub struct Served {
    pub regulars: Visits,
    pub newcomers: Visits,
}

/// Every honest request from the flood's first moment to its last is counted.
#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr, flood: Flood) -> Result<Served, BoxError> {
    let mut flooders: Vec<Client> = Vec::new();
    for nth in 0..flood.connections {
        flooders.push(Client::connect(proxy, Group::Flooders, nth % flood.addresses + 1).await?);
    }
    let start: Instant = Instant::now() + CALM;
    let mut flooding: JoinSet<BoxError> = JoinSet::new();
    for (nth, client) in (0..).zip(flooders) {
        flooding.spawn(ask_for_missing(client, start + FLOOD_GAP * nth / flood.connections.into()));
    }
    let arrivals = |group: Group, per_second: f64| Arrivals {
        group,
        per_second,
        until: start + FLOOD,
        deadline: DEADLINE,
    };
    let honest = async {
        let (regulars, newcomers) = tokio::try_join!(
            arrivals(Group::Regulars, REGULAR_REQUESTS_PER_SECOND)
                .send(proxy, |_, random| (random.u16(1..=REGULARS), regular_path(random))),
            arrivals(Group::Newcomers, NEWCOMERS_PER_SECOND)
                .send(proxy, |nth, _| (nth, new_page())),
        )?;
        Ok(Served { regulars: regulars.since(start), newcomers: newcomers.since(start) })
    };
    tokio::select! {
        served = honest => served,
        Some(error) = flooding.join_next() => Err(format!("the flood broke off: {}", error?).into()),
    }
}

async fn ask_for_missing(mut client: Client, mut next: Instant) -> BoxError {
    loop {
        sleep_until(next).await;
        next = Instant::now() + FLOOD_GAP;
        if let Err(error) = client.get(&missing_page()).await {
            return error;
        }
    }
}

fn regular_path(random: &mut Rng) -> String {
    match random.u8(..100) {
        0..5 => missing_page(),
        5..20 => new_page(),
        // Roughly Zipf's law.
        _ => format!("/pages/{}", POPULAR_PAGES.powf(random.f64()) as u32),
    }
}
