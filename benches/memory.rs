//! Floods `protect` with distinct missing keys, and weighs the heap against the cap.
//! First it weighs requests that wait for a confirm query, and the miss limit with a million callers.

mod support;

use std::convert::Infallible;
use std::future::{pending, ready};
use std::ops::Range;
use std::time::Duration;

use clap::Parser;
use futures::FutureExt;
use futures::future::join_all;
use http::{Request, Response, StatusCode};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{
    BloomGuardLayer, Caller, Filter, Keyspace, MissLimitLayer, NewKeys, Source, plain,
};

use self::support::Heap;

const CAP: u64 = 32 << 20;
const MIB: f64 = (1 << 20) as f64;
/// One request in ten is for one of these, in turn.
const REPEATED_KEYS: u64 = 1000;
const WAITING: u64 = 100_000;

#[derive(Parser)]
struct Args {
    /// How many distinct keys to send at first. The flood goes on to ten times as many.
    #[arg(default_value_t = 1_000_000)]
    keys: u64,
    #[arg(long, hide = true)]
    bench: bool,
}

async fn flood(name: &str, keys: u64, heap: Heap, hits: impl Fn() -> u64, send: impl AsyncFn(u64)) {
    let fixed: f64 = heap.live();
    let mut repeats: u64 = 0;
    for sent in 1..=keys * 10 {
        send(REPEATED_KEYS + sent).await;
        if sent.is_multiple_of(9) {
            send(repeats % REPEATED_KEYS).await;
            repeats += 1;
        }
        if sent == keys || sent == keys * 10 {
            println!(
                "{name}, {sent} distinct keys: {:.1} MiB at peak for a cap of {:.0} MiB, beside {:.1} MiB fixed; \
                 {:.2}% of repeated lookups hit",
                (heap.peak() - fixed) / MIB,
                CAP as f64 / MIB,
                fixed / MIB,
                100.0 * hits() as f64 / repeats as f64,
            );
            assert!(heap.peak() - fixed <= CAP as f64, "the cap was not kept");
        }
    }
}

/// Requests wait for a query that hangs, and then hang up. Later rounds show whether any heap stays.
async fn weigh_waiting_requests() -> Result<(), Box<dyn std::error::Error>> {
    let ids = Keyspace::<u64>::builder("ids")
        .confirm(|_| pending::<Result<_, Infallible>>())
        .max_wait(Duration::from_secs(3600))
        .filter(Filter::bloom(Source::keys([u64::MAX]), NewKeys::Confirmed).check_one_in(0))
        .start()?;
    let handler = service_fn(|_| ready(Ok::<Option<()>, Infallible>(None)));
    // With no miss limit to go to, requests wait for as long as `max_wait`.
    let find = BloomGuardLayer::new(&ids, plain::option()).layer(handler);
    let waiting = || ids.report().confirm.map_or(0, |confirm| confirm.waiting);
    let heap = Heap::watch();
    for round in 0..3 {
        let keys = round * WAITING..(round + 1) * WAITING;
        let mut requests: Vec<_> = keys.map(|key| Box::pin(find.clone().oneshot(key))).collect();
        let futures = heap.live();
        requests.retain_mut(|request| request.now_or_never().is_none());
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(waiting(), WAITING);
        let queued = heap.live() - futures;
        drop(requests);
        println!(
            "{WAITING} requests waiting: {:.1} MiB in their futures and {:.1} MiB in the queue; \
             {:.2} MiB stays once they hang up",
            futures / MIB,
            queued / MIB,
            heap.live() / MIB,
        );
        assert_eq!(waiting(), 0);
    }
    Ok(())
}

/// Each request is from a new caller. A million miss at once, which fills the limit's record of
/// callers. Some slow misses then arm the limit. Storage answers no later one, so its queue fills too.
async fn weigh_the_limit() -> Result<(), Box<dyn std::error::Error>> {
    const QUICK: Range<u64> = 0..1_000_000;
    const SLOW: Range<u64> = QUICK.end..QUICK.end + 64;
    const UNANSWERED: Range<u64> = SLOW.end..SLOW.end + 200_000;

    let ids = Keyspace::<u64>::builder("ids").start()?;
    let lookup =
        plain::option().refuse_with(|| ()).caller_from(|id: &u64| Some(Caller::secret(id)));
    let storage = service_fn(async |id: u64| {
        if SLOW.contains(&id) {
            Box::pin(tokio::time::sleep(Duration::from_millis(100))).await;
        }
        if UNANSWERED.contains(&id) {
            pending::<()>().await;
        }
        Ok::<Option<()>, ()>(None)
    });
    let mut find = MissLimitLayer::new(&ids, lookup).layer(storage);
    // Made before the heap is watched, with room for every request.
    let mut held = Vec::with_capacity(UNANSWERED.count());
    let heap: Heap = Heap::watch();
    for id in QUICK {
        let _ = find.call(id).await;
    }
    join_all(SLOW.map(|id| find.call(id))).await;
    for id in UNANSWERED {
        let mut request = Box::pin(find.call(id));
        if tokio::task::unconstrained(&mut request).now_or_never().is_none() {
            held.push(request);
        }
    }
    assert!(ids.report().limit.waiting > 0, "the limit holds nobody");
    let futures = (held.len() * size_of_val(&*held[0])) as f64;
    println!(
        "a million callers, {} waiting: at most {:.1} MiB in the limit, beside {:.1} MiB in their futures",
        ids.report().limit.waiting,
        (heap.peak() - futures) / MIB,
        futures / MIB,
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Args { keys, .. } = Args::parse();
    weigh_waiting_requests().await?;
    weigh_the_limit().await?;
    tokio::time::sleep(Duration::from_millis(200)).await;
    {
        let heap = Heap::watch();
        let ids = Keyspace::<u64>::builder("ids").negative_max_bytes(CAP).start()?;
        let find = ids
            .protect(plain::option())
            .layer(service_fn(|_| ready(Ok::<Option<()>, Infallible>(None))));
        let send = async |key| _ = find.clone().oneshot(key).await;
        flood("plain", keys, heap, || ids.report().total.negative_hits, send).await;
    }
    // The first keyspace is freed when its tasks have stopped.
    tokio::time::sleep(Duration::from_millis(200)).await;

    let heap = Heap::watch();
    let urls = Keyspace::urls().negative_max_bytes(CAP).start()?;
    let not_found =
        Response::builder().status(StatusCode::NOT_FOUND).header("content-type", "text/plain");
    let not_found = not_found.body(String::from("no such user"))?;
    let origin = urls
        .protect(by_url())
        .layer(service_fn(move |_| ready(Ok::<_, Infallible>(not_found.clone()))));
    let send = async |key| {
        let request =
            Request::get(format!("/users/{key}")).body(String::new()).expect("a valid path");
        _ = origin.clone().oneshot(request).await;
    };
    flood("HTTP", keys, heap, || urls.report().total.negative_hits, send).await;
    Ok(())
}
