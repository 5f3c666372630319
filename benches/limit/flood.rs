//! A flood of URLs that never repeat, and how honest callers fare beside it.

use std::net::SocketAddr;
use std::time::Duration;

use http::StatusCode;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower_miss_guard::BoxError;

use crate::client::{Client, Group, missing_page, new_page};

/// The regular callers have the origin to themselves for this long first.
const CALM: Duration = Duration::from_secs(5);
const FLOOD: Duration = Duration::from_secs(20);
/// An honest caller hangs up after this long.
const PATIENCE: Duration = Duration::from_secs(1);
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

/// The time that each request took, in order. One that was not served took `Duration::MAX`.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn served_share(&self) -> f64 {
        self.0.partition_point(|&latency| latency <= PATIENCE) as f64 / self.len() as f64
    }

    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        Some(self.0[self.len() * percent / 100]).filter(|&latency| latency <= PATIENCE)
    }
}

pub struct Served {
    pub regulars: Latencies,
    pub newcomers: Latencies,
}

/// Every honest request from the flood's first moment to its last is counted.
#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr, flood: Flood) -> Result<Served, BoxError> {
    let mut flooders = Vec::new();
    for nth in 0..flood.connections {
        flooders.push(Client::connect(proxy, Group::Flooders, nth % flood.addresses + 1).await?);
    }
    let start = Instant::now() + CALM;
    let mut flooding = JoinSet::new();
    for (nth, client) in (0..).zip(flooders) {
        flooding.spawn(ask_for_missing(client, start + FLOOD_GAP * nth / flood.connections.into()));
    }
    let honest = async {
        tokio::try_join!(
            visit(proxy, Group::Regulars, REGULAR_REQUESTS_PER_SECOND, start),
            visit(proxy, Group::Newcomers, NEWCOMERS_PER_SECOND, start),
        )
    };
    tokio::select! {
        served = honest => served.map(|(regulars, newcomers)| Served { regulars, newcomers }),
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

/// Requests come at random times, whether or not earlier ones have been answered.
async fn visit(
    proxy: SocketAddr,
    group: Group,
    per_second: f64,
    flood_start: Instant,
) -> Result<Latencies, BoxError> {
    // Each set-up meets the same times, callers and popular pages.
    let mut random = fastrand::Rng::with_seed(group as u64);
    let (mut due, mut requests, mut newcomers) = (Instant::now(), JoinSet::new(), 0);
    while due < flood_start + FLOOD {
        sleep_until(due).await;
        let (caller, path) = if group == Group::Regulars {
            (random.u16(1..=REGULARS), regular_path(&mut random))
        } else {
            newcomers += 1;
            (newcomers, new_page())
        };
        requests.spawn(async move {
            let ask = async { Client::connect(proxy, group, caller).await?.get(&path).await };
            let latency = match timeout_at(due + PATIENCE, ask).await {
                Ok(Ok(StatusCode::NOT_FOUND)) if path.starts_with("/pages/") => {
                    return Err(format!("{path} exists, and was called missing"));
                }
                Ok(Ok(StatusCode::OK | StatusCode::NOT_FOUND)) => due.elapsed(),
                _ => Duration::MAX,
            };
            Ok((due >= flood_start).then_some(latency))
        });
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second);
    }
    let counted = requests.join_all().await.into_iter().filter_map(Result::transpose);
    let mut latencies = counted.collect::<Result<Vec<_>, _>>()?;
    latencies.sort_unstable();
    Ok(Latencies(latencies))
}

fn regular_path(random: &mut fastrand::Rng) -> String {
    match random.u8(..100) {
        0..5 => missing_page(),
        5..20 => new_page(),
        // Roughly Zipf's law.
        _ => format!("/pages/{}", POPULAR_PAGES.powf(random.f64()) as u32),
    }
}
