//! An honest job that mostly misses, as a build does when it asks a cache for files.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::try_join_all;
use http::StatusCode;
use tokio::time::{Instant, sleep};
use tower_miss_guard::BoxError;

use crate::client::{Client, Group, missing_page, new_page};

pub const SERVICE_TIME: Duration = Duration::from_millis(60);
const CONNECTIONS: usize = 100;
const MISSING_SHARE: f64 = 0.9;
const TIME: Duration = Duration::from_secs(10);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub struct Pace {
    pub answers_per_second: f64,
    pub refusals: u32,
}

#[derive(Default)]
struct Counts {
    answers: u32,
    refusals: u32,
}

/// It meets a proxy that has just started, so the time that a limit takes to open is counted.
#[tokio::main(flavor = "current_thread")]
pub async fn run(proxy: SocketAddr) -> Result<Pace, BoxError> {
    let began: Instant = Instant::now();
    let counts: Vec<Counts> =
        try_join_all((0..CONNECTIONS).map(|_| work(proxy, began + TIME))).await?;
    let answers: u32 = counts.iter().map(|counts| counts.answers).sum();
    Ok(Pace {
        answers_per_second: f64::from(answers) / began.elapsed().as_secs_f64(),
        refusals: counts.iter().map(|counts| counts.refusals).sum(),
    })
}

/// One connection's share of the job.
async fn work(proxy: SocketAddr, end: Instant) -> Result<Counts, BoxError> {
    let mut client: Client = Client::connect(proxy, Group::Job, 1).await?;
    let mut counts: Counts = Counts::default();
    while Instant::now() < end {
        let is_missing: bool = fastrand::f64() < MISSING_SHARE;
        let path: String = if is_missing { missing_page() } else { new_page() };
        match client.get(&path).await? {
            StatusCode::NOT_FOUND if is_missing => counts.answers += 1,
            StatusCode::OK if !is_missing => counts.answers += 1,
            StatusCode::TOO_MANY_REQUESTS => {
                counts.refusals += 1;
                sleep(PAUSE_AFTER_REFUSAL).await;
            }
            status => return Err(format!("{path} was answered {status}").into()),
        }
    }
    Ok(counts)
}
