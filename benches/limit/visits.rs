//! Honest callers' requests, and how they fared.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower_miss_guard::BoxError;

use crate::client::{Client, Group};

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Served(Duration),
    Refused,
    /// Its caller hung up, or got an error.
    Lost,
}

#[derive(Clone, Copy)]
pub struct Visit {
    due: Instant,
    ending: Ending,
}

impl Visit {
    /// Times `answer` from when the request was due, so that a late client hides no delay.
    pub async fn time(
        path: &str,
        due: Instant,
        deadline: Duration,
        answer: impl Future<Output = Result<StatusCode, BoxError>>,
    ) -> Result<Self, BoxError> {
        let ending: Ending = match timeout_at(due + deadline, answer).await {
            Ok(Ok(StatusCode::NOT_FOUND)) if path.starts_with("/pages/") => {
                return Err(format!("{path} exists, and was called missing").into());
            }
            Ok(Ok(StatusCode::OK | StatusCode::NOT_FOUND)) if due.elapsed() <= deadline => {
                Ending::Served(due.elapsed())
            }
            Ok(Ok(StatusCode::TOO_MANY_REQUESTS)) => Ending::Refused,
            _ => Ending::Lost,
        };
        Ok(Self { due, ending })
    }
}

pub struct Visits(pub Vec<Visit>);

impl Visits {
    pub fn since(&self, time: Instant) -> Self {
        Self(self.0.iter().filter(|visit| visit.due >= time).copied().collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn refusals(&self) -> usize {
        self.0.iter().filter(|visit| visit.ending == Ending::Refused).count()
    }

    pub fn served_percent(&self) -> f64 {
        100.0 * self.latencies().len() as f64 / self.len() as f64
    }

    /// Over all requests. `None` if it falls among those that were not served.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.latencies().get(self.len() * percent / 100).copied()
    }

    fn latencies(&self) -> Vec<Duration> {
        let mut latencies: Vec<Duration> = Vec::new();
        for visit in &self.0 {
            if let Ending::Served(latency) = visit.ending {
                latencies.push(latency);
            }
        }
        latencies.sort_unstable();
        latencies
    }
}

/// Requests that come at random times, whether or not earlier ones have been answered.
pub struct Arrivals {
    pub group: Group,
    pub per_second: f64,
    pub until: Instant,
    /// A caller hangs up after this long.
    pub deadline: Duration,
}

impl Arrivals {
    /// `next` gives the caller and the path of the nth request. Each has its own connection.
    pub async fn send(
        self,
        proxy: SocketAddr,
        next: impl Fn(u16, &mut Rng) -> (u16, String),
    ) -> Result<Visits, BoxError> {
        // Each set-up meets the same times, callers and popular pages.
        let mut random: Rng = Rng::with_seed(self.group as u64);
        let mut requests: JoinSet<Result<Visit, BoxError>> = JoinSet::new();
        let mut due: Instant = Instant::now();
        let mut nth: u16 = 0;
        while due < self.until {
            sleep_until(due).await;
            nth += 1;
            let (caller, path) = next(nth, &mut random);
            requests.spawn(async move {
                let answer =
                    async { Client::connect(proxy, self.group, caller).await?.get(&path).await };
                Visit::time(&path, due, self.deadline, answer).await
            });
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / self.per_second);
        }
        Ok(Visits(requests.join_all().await.into_iter().collect::<Result<_, _>>()?))
    }
}
