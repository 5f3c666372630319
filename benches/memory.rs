//! Floods the three layers with distinct missing keys, and weighs the heap against the cap.

mod support;

use std::convert::Infallible;
use std::future::ready;

use clap::Parser;
use http::{Request, Response, StatusCode};
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::http::by_url;
use tower_miss_guard::{Keyspace, plain};

use self::support::Heap;

const CAP: u64 = 32 << 20;
const MIB: f64 = (1 << 20) as f64;
/// One request in ten is for one of these, in turn.
const REPEATED_KEYS: u64 = 1000;

#[derive(Parser)]
struct Args {
    /// How many distinct keys to send at first. The flood goes on to ten times as many.
    #[arg(default_value_t = 1_000_000)]
    keys: u64,
    #[arg(long, hide = true)]
    bench: bool,
}

async fn flood(name: &str, keys: u64, heap: Heap, hits: impl Fn() -> u64, send: impl AsyncFn(u64)) {
    let (fixed, mut repeats) = (heap.live(), 0);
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

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Args { keys, .. } = Args::parse();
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
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;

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
