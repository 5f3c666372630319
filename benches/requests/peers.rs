//! Three comparisons that are not rows: allocations, two threads beside one, and another cache.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::ops::Range;
use std::pin::pin;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use bytes::Bytes;
use clap::ValueEnum;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{Empty, Full};
use tokio::runtime::Runtime;
use tower::{Layer, Service, service_fn};
use tower_http_cache::prelude::{CacheLayer, InMemoryBackend};
use tower_miss_guard::http::by_url;
use tower_miss_guard::report::Counts;
use tower_miss_guard::{Keyspace, NegativeCacheLayer, NewKeys, plain};

use crate::BROWSER_HEADERS;
use crate::keys::{self, DELETED, UNKNOWN};
use crate::support::{Comparison, allocations, compare, seconds};

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    /// Counts the allocations of a plain service's calls.
    Allocations,
    /// Compares the rate of two threads with that of one.
    Threads,
    /// Compares a replayed 404 with a hit in `tower-http-cache`.
    HttpCache,
}

impl Peer {
    pub fn run(self, keys: u64) {
        let runtime: Runtime = Runtime::new().expect("a runtime");
        let _context = runtime.enter();
        match self {
            Self::Allocations => count_allocations(keys),
            Self::Threads => compare_threads(keys),
            Self::HttpCache => compare_http_cache(),
        }
    }
}

/// Calls go round this many ids.
const IDS: u64 = DELETED.end - DELETED.start;

/// One kind of answer.
struct Kind {
    name: &'static str,
    first_id: u64,
    count: fn(&Counts) -> u64,
}

const KINDS: [Kind; 3] = [
    Kind { name: "existing key", first_id: 0, count: |counts| counts.storage_hits },
    Kind { name: "replay", first_id: DELETED.start, count: |counts| counts.negative_hits },
    Kind { name: "rejection", first_id: UNKNOWN.start, count: |counts| counts.rejected },
];

impl Kind {
    fn send(&self, service: &mut impl Service<u64>, calls: Range<u64>) {
        for n in calls {
            call(service, black_box(self.first_id + n % IDS));
        }
    }

    /// The handler gives the same answers as the guard, so only the counts show who answered.
    fn assert_answered(&self, users: &Keyspace<u64>) {
        let total: Counts = users.report().total;
        assert!((self.count)(&total) >= total.calls / 10 * 9, "not {}: {total:?}", self.name);
    }
}

fn call<S: Service<R>, R>(service: &mut S, request: R) {
    let cx: &mut Context<'_> = &mut Context::from_waker(Waker::noop());
    while service.poll_ready(cx).is_pending() {}
    let mut answer = pin!(service.call(request));
    while black_box(answer.as_mut().poll(cx)).is_pending() {}
}

fn show() -> impl Service<u64, Response = Option<u64>, Error = Infallible> + Clone + Send + use<> {
    service_fn(|id: u64| ready(Ok(keys::exists(id).then_some(id))))
}

fn count_allocations(keys: u64) {
    const CALLS: u64 = 1_000_000;
    for kind in KINDS {
        // A sampled check is a call of the inner service, and may allocate.
        let users: Keyspace<u64> =
            keys::announced(keys::filter(keys, NewKeys::Announced).check_one_in(0));
        let mut service = users.protect(plain::option()).layer(show());
        kind.send(&mut service, 0..IDS);
        let before: u64 = allocations();
        kind.send(&mut service, 0..CALLS);
        let allocated: u64 = allocations() - before;
        kind.assert_answered(&users);
        println!("plain service, {}: {allocated} allocations in {CALLS} calls", kind.name);
    }
}

/// Millions of calls a second.
fn rate_on_threads(users: &Keyspace<u64>, kind: &Kind, threads: u64) -> f64 {
    const CALLS: u64 = 300_000;
    let layer = users.protect(plain::option());
    let start: Barrier = Barrier::new(threads as usize);
    let work = |thread: u64| {
        // A service for each thread, as a server makes one for each connection.
        let mut service = layer.layer(show());
        // Each thread goes round all the ids, from a place of its own.
        let first: u64 = thread * IDS / 2;
        start.wait();
        seconds(|| kind.send(&mut service, first..first + CALLS))
    };
    let slowest: f64 = thread::scope(|scope| {
        let workers: Vec<ScopedJoinHandle<'_, f64>> =
            (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        workers.into_iter().map(|worker| worker.join().expect("no panic")).fold(0.0, f64::max)
    });
    (threads * CALLS) as f64 / slowest / 1e6
}

fn compare_threads(keys: u64) {
    for kind in KINDS {
        let users: Keyspace<u64> = keys::announced(keys::filter(keys, NewKeys::Announced));
        let rate = |threads: u64| rate_on_threads(&users, &kind, threads);
        let two: Comparison = compare(31, || rate(2), || rate(1));
        kind.assert_answered(&users);
        println!(
            "two threads, {}: {:.1} M/s, one thread {:.1} M/s, ratio {:.2}",
            kind.name, two.ours, two.peer, two.ratio
        );
    }
}

type Get = Request<Empty<Bytes>>;

const CACHED_URLS: u32 = 500;

fn browser_request(uri: &Uri) -> Get {
    let mut request: http::request::Builder = Request::get(uri);
    for (name, value) in BROWSER_HEADERS {
        request = request.header(name, HeaderValue::from_static(value));
    }
    request.body(Empty::new()).expect("a valid request")
}

/// Requests are made before the clock starts.
fn nanoseconds_for_a_hit(cache: &mut impl Service<Get>, uris: &[Uri]) -> f64 {
    let requests: Vec<Get> = uris.iter().map(browser_request).collect();
    let took: f64 = seconds(|| {
        for request in requests {
            call(cache, request);
        }
    });
    took * 1e9 / f64::from(CACHED_URLS)
}

fn compare_http_cache() {
    static ORIGIN_CALLS: AtomicU32 = AtomicU32::new(0);
    let origin = service_fn(|_: Get| {
        ORIGIN_CALLS.fetch_add(1, Relaxed);
        let response = Response::builder()
            .status(StatusCode::NOT_FOUND)
            .header(CONTENT_TYPE, "application/json");
        ready(response.body(Full::new(Bytes::from_static(br#"{"error":"no such user"}"#))))
    });
    let mut ours = NegativeCacheLayer::new(&keys::urls(), by_url()).layer(origin);
    let mut peer = CacheLayer::builder(InMemoryBackend::new(10_000))
        .negative_ttl(Duration::from_secs(3600))
        .build()
        .layer(origin);
    let uris: Vec<Uri> =
        (0..CACHED_URLS).map(|id| format!("/users/{id}").parse().expect("a valid path")).collect();
    let hit: Comparison = compare(
        1001,
        || nanoseconds_for_a_hit(&mut ours, &uris),
        || nanoseconds_for_a_hit(&mut peer, &uris),
    );
    assert_eq!(ORIGIN_CALLS.load(Relaxed), 2 * CACHED_URLS, "each cache must miss once a URL");
    println!(
        "replayed 404: {:.0} ns, tower-http-cache {:.0} ns, {:.2} times faster",
        hit.ours,
        hit.peer,
        1.0 / hit.ratio
    );
}
