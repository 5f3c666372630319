//! An HTTP app in front of an origin, and the clients that use it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use http::{Method, Request, Response, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};
use tower_miss_guard::{Key, Keyspace, KeyspaceBuilder};

use crate::origin::{Origin, ms, rng, secs};

/// Keys that are read again and again.
pub const POPULAR: Range<u64> = 0..100;
/// Keys that exist, and are each read once.
pub const FRESH: Range<u64> = 1_000_000..2_000_000;
/// Keys from here on do not exist.
pub const MISSING: u64 = 2_000_000;
const CLIENT_TIMEOUT: Duration = secs(10);

pub fn peer(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number), 4000).into()
}

pub fn request(
    method: Method,
    key: impl std::fmt::Display,
    caller: Option<u32>,
) -> Request<String> {
    let mut request = Request::new(String::new());
    (*request.method_mut(), *request.uri_mut()) = (method, format!("/{key}").parse().unwrap());
    if let Some(caller) = caller {
        request.extensions_mut().insert(peer(caller));
    }
    request
}

pub fn get(key: impl std::fmt::Display, caller: Option<u32>) -> Request<String> {
    request(Method::GET, key, caller)
}

pub fn key_of<B>(request: &Request<B>) -> &str {
    &request.uri().path()[1..]
}

pub fn respond(status: StatusCode) -> Result<Response<String>, Infallible> {
    Ok(Response::builder().status(status).body(String::new()).unwrap())
}

/// A key that is no number fails in storage.
pub async fn look_up(
    origin: Origin,
    request: Request<String>,
) -> Result<Response<String>, Infallible> {
    respond(match (origin.work(1.0).await, key_of(&request).parse::<u64>()) {
        (Err(status), _) => status,
        (_, Ok(..MISSING)) => StatusCode::OK,
        (_, Ok(_)) => StatusCode::NOT_FOUND,
        (_, Err(_)) => StatusCode::INTERNAL_SERVER_ERROR,
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    On,
    Off,
}

impl Limit {
    pub fn start<K: Key>(self, keyspace: KeyspaceBuilder<K>) -> Keyspace<K> {
        if self == Self::On { keyspace } else { keyspace.without_miss_limit() }.start().unwrap()
    }
}

#[derive(Clone)]
pub struct App {
    service: BoxCloneSyncService<Request<String>, StatusCode, Infallible>,
    began: Instant,
    next_key: Arc<AtomicU64>,
}

impl App {
    pub fn new<K: Key, F>(
        keyspace: &Keyspace<K>,
        lookup: HttpLookup<K>,
        handler: impl Fn(Request<String>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response<String>, Infallible>> + Send + 'static,
    {
        Self::of(keyspace.protect(lookup).layer(service_fn(handler)))
    }

    pub fn of<S, B>(service: S) -> Self
    where
        S: Service<Request<String>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: 'static,
    {
        let service = service.map_response(|response| response.status());
        Self {
            service: BoxCloneSyncService::new(service),
            began: Instant::now(),
            next_key: Arc::default(),
        }
    }

    pub fn drop_in(urls: &Keyspace<UrlPath>, origin: Origin) -> Self {
        Self::new(urls, by_url(), move |request| look_up(origin.clone(), request))
    }

    pub fn unguarded(origin: Origin) -> Self {
        Self::of(service_fn(move |request| look_up(origin.clone(), request)))
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// A key that no request has had, counted from `first`.
    pub fn unused_key(&self, first: u64) -> u64 {
        first + self.next_key.fetch_add(1, Relaxed)
    }

    /// `None` if the client gave up.
    pub fn send(
        &self,
        request: Request<String>,
        patience: Duration,
    ) -> impl Future<Output = Option<StatusCode>> + Send + use<> {
        let answer = timeout(patience, self.service.clone().oneshot(request));
        async { answer.await.ok().map(Result::unwrap) }
    }

    /// Requests that come at random times, whatever becomes of them. Each is noted in its tally.
    pub fn arrivals(
        &self,
        stream: u64,
        per_second: f64,
        during: Range<Duration>,
        mut next: impl FnMut(&mut Rng) -> (Request<String>, Duration, Tally) + Send + 'static,
    ) -> tokio::task::JoinHandle<()> {
        let (app, mut rng, mut at) = (self.clone(), rng(stream), during.start);
        tokio::spawn(async move {
            let mut running = JoinSet::new();
            while at < during.end {
                sleep_until(app.began + at).await;
                at += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second);
                let (request, patience, tally) = next(&mut rng);
                running.spawn(tally.note(app.clone(), app.send(request, patience)));
                while running.try_join_next().is_some() {}
            }
            running.join_all().await;
        })
    }

    /// Connections that each wait for one answer before they send the next request.
    pub async fn connections(
        &self,
        connections: u64,
        during: Range<Duration>,
        next: impl Fn(&mut Rng) -> Request<String> + Clone + Send + 'static,
    ) -> Tally {
        let (tally, mut running) = (Tally::default(), JoinSet::new());
        for connection in 0..connections {
            let (app, tally, next, during) =
                (self.clone(), tally.clone(), next.clone(), during.clone());
            running.spawn(async move {
                let mut rng = rng(1000 + connection);
                sleep_until(app.began + during.start).await;
                while app.now() < during.end {
                    let answer = app.send(next(&mut rng), CLIENT_TIMEOUT);
                    tally.clone().note(app.clone(), answer).await;
                    sleep(ms(1)).await;
                }
            });
        }
        running.join_all().await;
        tally
    }

    /// Visitors who make about ten requests each: three in four for a popular key, and a few for a
    /// key that is missing. Returns the reads of popular keys, and of keys never read before.
    pub async fn visitors(&self, visitors: Visitors, until: Duration) -> [Tally; 2] {
        for key in POPULAR.take(visitors.popular_keys) {
            tokio::spawn(self.send(get(key, None), CLIENT_TIMEOUT));
        }
        let (tallies, app) = (<[Tally; 2]>::default(), self.clone());
        let (mut present, mut last) = ((0..visitors.present).collect::<Vec<_>>(), visitors.present);
        let [popular, fresh] = tallies.clone();
        let next = move |rng: &mut Rng| {
            let visitor = &mut present[rng.usize(..visitors.present as usize)];
            if rng.f64() < visitors.turnover {
                last += 1;
                *visitor = last;
            }
            let (key, tally) = match rng.u8(..100) {
                ..2 => (app.unused_key(MISSING), Tally::default()),
                2..25 => (app.unused_key(FRESH.start) % FRESH.start + FRESH.start, fresh.clone()),
                _ => (rng.u64(..visitors.popular_keys as u64), popular.clone()),
            };
            (get(key, visitors.have_addresses.then_some(*visitor)), CLIENT_TIMEOUT, tally)
        };
        self.arrivals(2, visitors.per_second, secs(2)..until, next).await.unwrap();
        tallies
    }
}

#[derive(Clone, Copy)]
pub struct Visitors {
    pub per_second: f64,
    pub present: u32,
    /// The chance that a request is a new visitor's first.
    pub turnover: f64,
    pub popular_keys: usize,
    pub have_addresses: bool,
}

/// Half of what the fragile origin can serve.
pub const VISITORS: Visitors = Visitors {
    per_second: 50.0,
    present: 50,
    turnover: 0.1,
    popular_keys: 100,
    have_addresses: true,
};

#[derive(Clone, Copy)]
pub struct Answered {
    pub sent: Duration,
    pub took: Duration,
    pub status: Option<StatusCode>,
}

#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<Vec<Answered>>>);

impl Tally {
    async fn note(self, app: App, answer: impl Future<Output = Option<StatusCode>>) {
        let (sent, status) = (app.now(), answer.await);
        self.0.lock().unwrap().push(Answered { sent, took: app.now() - sent, status });
    }

    pub fn all(&self) -> Vec<Answered> {
        self.0.lock().unwrap().clone()
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(Arc::new(Mutex::new([self.all(), other.all()].concat())))
    }

    pub fn count(&self, status: StatusCode) -> usize {
        self.all().iter().filter(|answered| answered.status == Some(status)).count()
    }

    /// Of the requests sent from `since` on, the percentage that got 200 within `within`.
    pub fn served(&self, since: Duration, within: Duration) -> f64 {
        let sent: Vec<_> =
            self.all().into_iter().filter(|answered| answered.sent >= since).collect();
        let is_served = |answered: &&Answered| {
            answered.status == Some(StatusCode::OK) && answered.took <= within
        };
        assert!(sent.len() >= 100, "too few requests to judge");
        100.0 * sent.iter().filter(is_served).count() as f64 / sent.len() as f64
    }
}
