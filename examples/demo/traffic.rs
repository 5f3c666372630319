//! The requests, and the client that sends them and judges the answers.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tower_miss_guard::BoxError;

pub const USERS: u64 = 10_000;
pub const EXISTING: u64 = 1500;
pub const REPEATED: u64 = 1500;
pub const NEVER_REPEATED: u64 = 3000;
/// Rows that are inserted behind the service's back.
pub const UNANNOUNCED: u64 = 100;
const POPULAR_USERS: u64 = 200;
const BROKEN_LINKS: u64 = 50;
const CONNECTIONS: usize = 64;
const PROGRESS_STEPS: usize = 20;

pub fn existing_id(random: &mut fastrand::Rng) -> u64 {
    let among = if random.f64() < 0.8 { POPULAR_USERS } else { USERS };
    random.u64(1..=among)
}

/// The ids to ask for, the same in every run.
pub struct Traffic(Vec<u64>);

impl Traffic {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ids: Vec<_> = (0..EXISTING).map(|_| existing_id(&mut random)).collect();
        ids.extend((0..REPEATED).map(|_| 2 * USERS + random.u64(..BROKEN_LINKS)));
        ids.extend((0..NEVER_REPEATED).map(|nth| 3 * USERS + nth));
        random.shuffle(&mut ids);
        Self(ids)
    }
}

pub struct Answers {
    pub wrong_not_found: u64,
    /// Shortest first.
    latencies: Vec<Duration>,
}

impl Answers {
    pub fn latency_ms(&self, percentile: usize) -> f64 {
        self.latencies[(self.latencies.len() - 1) * percentile / 100].as_secs_f64() * 1000.0
    }
}

pub struct Client {
    http: legacy::Client<HttpConnector, String>,
    address: SocketAddr,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { http: legacy::Client::builder(TokioExecutor::new()).build_http(), address }
    }

    pub async fn send(&self, traffic: &Traffic, progress: impl Fn()) -> Result<Answers, BoxError> {
        let timed = async |&id: &u64| {
            let started = Instant::now();
            Ok::<_, BoxError>((id, self.finds(id).await?, started.elapsed()))
        };
        let mut replies = stream::iter(&traffic.0).map(timed).buffer_unordered(CONNECTIONS);
        let mut answers = Answers { wrong_not_found: 0, latencies: Vec::new() };
        while let Some((id, found, latency)) = replies.try_next().await? {
            if found && id > USERS {
                return Err(format!("user {id} was found, and does not exist").into());
            }
            answers.wrong_not_found += u64::from(!found && id <= USERS);
            answers.latencies.push(latency);
            if answers.latencies.len().is_multiple_of(traffic.0.len() / PROGRESS_STEPS) {
                progress();
            }
        }
        answers.latencies.sort_unstable();
        Ok(answers)
    }

    /// Whether a new user is found at once, though its id was answered 404 a moment before.
    pub async fn create_and_read_back(&self) -> Result<bool, BoxError> {
        let next_id = USERS + 1;
        self.finds(next_id).await?;
        let create = Request::post(format!("http://{}/users", self.address)).body("Ada".into())?;
        match self.status(create).await? {
            StatusCode::CREATED => self.finds(next_id).await,
            status => Err(format!("POST /users was answered {status}").into()),
        }
    }

    /// How many of the ids are answered 404.
    pub async fn count_not_found(&self, ids: Range<u64>) -> Result<u64, BoxError> {
        let answers = stream::iter(ids).map(|id| self.finds(id)).buffer_unordered(CONNECTIONS);
        answers.try_fold(0, async |count, found| Ok(count + u64::from(!found))).await
    }

    async fn finds(&self, id: u64) -> Result<bool, BoxError> {
        let get = Request::get(format!("http://{}/users/{id}", self.address)).body(String::new())?;
        match self.status(get).await? {
            StatusCode::OK => Ok(true),
            StatusCode::NOT_FOUND => Ok(false),
            status => Err(format!("GET /users/{id} was answered {status}").into()),
        }
    }

    async fn status(&self, request: Request<String>) -> Result<StatusCode, BoxError> {
        let (head, body) = self.http.request(request).await?.into_parts();
        body.collect().await?;
        Ok(head.status)
    }
}
