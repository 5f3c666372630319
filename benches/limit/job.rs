//! An honest job that mostly misses, as a build does when it asks a cache for files.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::try_join_all;
use http::StatusCode;
use tokio::time::{Instant, sleep};
use tower_miss_guard::BoxError;

use crate::client::{Client, Group, missing_page, new_page};

const CONNECTIONS: usize = 100;
const MISSING_SHARE: f64 = 0.9;
const TIME: Duration = Duration::from_secs(15);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub struct Pace {
    pub answers_per_second: f64,
    pub refusals: u32,
}

/// It meets a proxy that has just started, so the time that a limit takes to open is counted.
#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr) -> Result<Pace, BoxError> {
    let began = Instant::now();
    let counts = try_join_all((0..CONNECTIONS).map(|_| work(proxy, began + TIME))).await?;
    let (answers, refusals) = counts.iter().fold((0, 0), |sum, n| (sum.0 + n.0, sum.1 + n.1));
    Ok(Pace { answers_per_second: f64::from(answers) / began.elapsed().as_secs_f64(), refusals })
}

/// Counts one connection's answers and refusals.
async fn work(proxy: SocketAddr, end: Instant) -> Result<(u32, u32), BoxError> {
    let mut client = Client::connect(proxy, Group::Job, 1).await?;
    let (mut answers, mut refusals) = (0, 0);
    while Instant::now() < end {
        let (path, expected) = if fastrand::f64() < MISSING_SHARE {
            (missing_page(), StatusCode::NOT_FOUND)
        } else {
            (new_page(), StatusCode::OK)
        };
        match client.get(&path).await? {
            status if status == expected => answers += 1,
            StatusCode::SERVICE_UNAVAILABLE => {
                refusals += 1;
                sleep(PAUSE_AFTER_REFUSAL).await;
            }
            status => return Err(format!("{path} was answered {status}").into()),
        }
    }
    Ok((answers, refusals))
}
