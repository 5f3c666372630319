//! What the layers cost a request, each beside its peer.

mod in_process;
mod interfaces;
mod loopback;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use clap::Parser;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

/// Ids below this exist.
const EXISTING: u64 = 2_000_000;
/// As many ids from here on are in the filter but deleted since, so the negative cache answers.
const DELETED: u64 = EXISTING;
/// Ids from here on are rejected by the filter.
const UNKNOWN: u64 = 1_000_000_000;
/// Most rows go round this many ids.
const SPREAD: u64 = 10_000;

const BROWSER_HEADERS: [(&str, &str); 12] = [
    ("host", "api.example.com"),
    ("connection", "keep-alive"),
    ("sec-ch-ua-platform", "\"Linux\""),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
    ),
    ("accept", "application/json, text/plain, */*"),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-mode", "cors"),
    ("sec-fetch-dest", "empty"),
    ("referer", "https://api.example.com/users"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("cookie", "session=4f2a9c1e7b3d48e6a5c0f19d2b7e8a63; theme=dark"),
];

#[derive(Parser)]
struct Args {
    /// Runs only this part.
    #[arg(value_parser = ["plain", "http", "threads", "interfaces", "loopback"])]
    part: Option<String>,
    /// Runs only the rows of `interfaces` and `loopback` whose name contains this.
    #[arg(long, default_value = "")]
    row: String,
    /// Rounds of 10,000 requests for each loopback row.
    #[arg(long, default_value_t = 41, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn filter() -> Filter<u64> {
    Filter::bloom(Source::keys(0..DELETED + SPREAD), NewKeys::Announced)
}

/// Entries outlast the run, so that each row measures one kind of answer.
fn users(filter: Filter<u64>) -> Keyspace<u64> {
    Keyspace::builder("users")
        .negative_ttl(Duration::from_secs(3600))
        .filter(filter)
        .start()
        .expect("valid settings")
}

/// The handler gives the same answers as the guards, so only the counts show who answered.
fn assert_answered(users: &Keyspace<u64>, first: u64) {
    let total = users.report().total;
    let expected = match first {
        UNKNOWN => total.rejected,
        DELETED => total.negative_hits,
        _ => total.storage_hits,
    };
    assert!(
        expected + SPREAD >= total.calls / 10 * 9,
        "ids from {first} were answered otherwise: {total:?}"
    );
}

fn main() {
    let Args { part: wanted, row, rounds, .. } = Args::parse();
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let _context = runtime.enter();
    let parts: [(&str, &dyn Fn()); 5] = [
        ("plain", &in_process::plain),
        ("http", &in_process::http),
        ("threads", &in_process::threads),
        ("interfaces", &|| interfaces::run(&row)),
        ("loopback", &|| loopback::run(&row, rounds.into())),
    ];
    for (name, run) in parts {
        if wanted.as_ref().is_none_or(|wanted| wanted == name) {
            run();
        }
    }
}
