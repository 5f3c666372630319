//! What the layers cost a request, each beside its peer. An argument picks a part by name.

mod in_process;
mod loopback;
#[path = "../support/mod.rs"]
mod support;

use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

/// Ids below this exist.
const EXISTING: u64 = 100_000;
/// As many ids from here on are in the filter but deleted since, so the negative cache answers.
const DELETED: u64 = EXISTING;
/// Ids from here on are rejected by the filter.
const UNKNOWN: u64 = 1_000_000_000;
/// Requests go round this many ids.
const SPREAD: u64 = 10_000;

fn filter() -> Filter<u64> {
    Filter::bloom(Source::keys(0..DELETED + SPREAD), NewKeys::Announced)
}

fn users(filter: Filter<u64>) -> Keyspace<u64> {
    Keyspace::builder("users").filter(filter).start().expect("valid settings")
}

/// The handler gives the same answers as the guards, so only the counts show who answered.
fn assert_answered(users: &Keyspace<u64>, first: u64) {
    let total = users.report().total;
    let expected = match first {
        UNKNOWN => total.rejected,
        DELETED => total.negative_hits,
        _ => total.storage_hits,
    };
    assert!(expected > total.calls / 10 * 9, "ids from {first} were answered otherwise: {total:?}");
}

fn main() {
    let wanted = std::env::args().skip(1).find(|arg| !arg.starts_with("--"));
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let _context = runtime.enter();
    let parts: [(&str, fn()); 4] = [
        ("plain", in_process::plain),
        ("http", in_process::http),
        ("threads", in_process::threads),
        ("loopback", loopback::run),
    ];
    for (name, run) in parts {
        if wanted.as_ref().is_none_or(|wanted| wanted == name) {
            run();
        }
    }
}
