//! Calls with no socket.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{Empty, Full};
use tower::{Layer, Service, service_fn};
use tower_http_cache::prelude::{CacheLayer, InMemoryBackend};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Keyspace, NegativeCacheLayer, plain};

use crate::support::{allocations, compare, seconds};
use crate::{BROWSER_HEADERS, DELETED, EXISTING, SPREAD, UNKNOWN, assert_answered, filter, users};

const KINDS: [(&str, u64); 3] =
    [("existing key", 0), ("negative hit", DELETED), ("filter rejection", UNKNOWN)];

pub fn call<S: Service<R>, R>(service: &mut S, request: R) {
    let cx = &mut Context::from_waker(Waker::noop());
    while service.poll_ready(cx).is_pending() {}
    let mut answer = pin!(service.call(request));
    while black_box(answer.as_mut().poll(cx)).is_pending() {}
}

fn find() -> impl Service<u64, Response = Option<u64>, Error = Infallible> + Clone + Send + use<> {
    service_fn(|id: u64| ready(Ok((id < EXISTING).then_some(id))))
}

fn calls(service: &mut impl Service<u64>, first: u64, count: u64) {
    (0..count).for_each(|n| call(service, black_box(first + n % SPREAD)));
}

pub fn plain() {
    const CALLS: u64 = 2_000_000;
    for (kind, first) in KINDS {
        // A sampled check is a call of the inner service, and may allocate.
        let users = users(filter().check_one_in(0));
        let mut service = users.protect(plain::option()).layer(find());
        calls(&mut service, first, SPREAD);
        let before = allocations();
        let took = seconds(|| calls(&mut service, first, CALLS));
        let allocated = allocations() - before;
        assert_answered(&users, first);
        println!(
            "plain, `protect`, {kind}: {:.0} ns, {allocated} allocations in {CALLS} calls",
            took * 1e9 / CALLS as f64
        );
    }
}

pub fn threads() {
    const CALLS: u64 = 300_000;
    for (kind, first) in KINDS {
        let users = users(filter());
        let layer = users.protect(plain::option());
        // A service for each thread, as a server makes one for each connection.
        let rate = |threads: u64| {
            let start = Barrier::new(threads as usize);
            let work = |thread: u64| {
                let mut service = layer.layer(find());
                start.wait();
                // Both go round all the keys, from different places.
                let keys = (0..CALLS).map(|n| first + (n + thread * SPREAD / 2) % SPREAD);
                seconds(|| keys.for_each(|key| call(&mut service, black_box(key))))
            };
            let slowest = std::thread::scope(|scope| {
                let workers: Vec<_> =
                    (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
                workers
                    .into_iter()
                    .map(|worker| worker.join().expect("no panic"))
                    .fold(0.0, f64::max)
            });
            (threads * CALLS) as f64 / slowest / 1e6
        };
        let two = compare(31, || rate(2), || rate(1));
        assert_answered(&users, first);
        println!(
            "two threads, {kind}: {:.1} M/s, one thread {:.1} M/s, ratio {:.2}",
            two.ours, two.peer, two.ratio
        );
    }
}

type Get = Request<Empty<Bytes>>;

/// Nanoseconds a call. Requests are made before the clock starts.
fn hits(mut service: impl Service<Get>) -> impl FnMut() -> f64 {
    const URLS: u32 = 500;
    let uris: Vec<Uri> =
        (0..URLS).map(|id| format!("/users/{id}").parse().expect("a valid path")).collect();
    move || {
        let get = |uri: &Uri| {
            let request =
                BROWSER_HEADERS.into_iter().fold(Request::get(uri), |request, (name, value)| {
                    request.header(name, HeaderValue::from_static(value))
                });
            request.body(Empty::new()).expect("a valid request")
        };
        let requests: Vec<_> = uris.iter().map(get).collect();
        seconds(|| requests.into_iter().for_each(|request| call(&mut service, request))) * 1e9
            / f64::from(URLS)
    }
}

pub fn http() {
    static ORIGIN_CALLS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let origin = service_fn(|_: Get| {
        ORIGIN_CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let response = Response::builder()
            .status(StatusCode::NOT_FOUND)
            .header(CONTENT_TYPE, "application/json");
        ready(response.body(Full::new(Bytes::from_static(br#"{"error":"no such user"}"#))))
    });
    let urls =
        Keyspace::urls().negative_ttl(Duration::from_secs(60)).start().expect("valid settings");
    let ours = NegativeCacheLayer::new(&urls, by_url()).layer(origin);
    let peer =
        CacheLayer::builder(InMemoryBackend::new(10_000)).negative_ttl(Duration::from_secs(60));
    let hit = compare(1001, hits(ours), hits(peer.build().layer(origin)));
    assert_eq!(
        ORIGIN_CALLS.load(std::sync::atomic::Ordering::Relaxed),
        1000,
        "each cache must miss once a URL"
    );
    println!(
        "HTTP negative hit: {:.0} ns, tower-http-cache {:.0} ns, {:.2} times faster",
        hit.ours,
        hit.peer,
        1.0 / hit.ratio
    );
}
