//! A snapshot whose lengths lie, under checksums that match, is refused without a large allocation.
//!
//! One test only, since the allocator sees every thread.

#[path = "filter/layout.rs"]
mod layout;
#[path = "../benches/support/mod.rs"]
mod measure;

use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::time::Duration;

use futures::stream;
use tower_miss_guard::{Filter, Keyspace, NewKeys, Source};

use self::layout::{BODY, BODY_LEN, after, date_at, put, reseal, set_at};
use self::measure::Heap;

/// A bitmap's own counts are 16 bits wide, so it may ask for 256 KiB before it meets the file's end.
const MOST_BYTES: usize = 512 << 10;
/// Past this, a small set has only the bits of a Bloom filter, which may be anything.
const SET_FIELD_BYTES: usize = 96;
const LIES: [u64; 5] = [0xFFFF, 1 << 21, (1 << 32) - 1, 1 << 40, u64::MAX];

struct Kind {
    filter: fn(Source<u64>) -> Filter<u64>,
    /// Where the set has a length or a count, from its start.
    lengths: &'static [usize],
}

const KINDS: &[Kind] = &[
    // Tiers, parts, a part's length, and the length of its bits.
    Kind {
        filter: |source| Filter::bloom(source, NewKeys::AtRebuild).false_positive_rate(0.99),
        lengths: &[16, 24, 32, 41],
    },
    // Bitmaps, containers, and the first container's ids.
    #[cfg(feature = "roaring")]
    Kind { filter: |source| Filter::bitmap(source, NewKeys::AtRebuild), lengths: &[0, 16, 22] },
];

fn start(filter: Filter<u64>, path: &Path) -> Keyspace<u64> {
    let users = Keyspace::builder("users").negative_max_bytes(64 << 10);
    users.filter(filter.snapshot(path)).start().unwrap()
}

/// Offers the file to a new server, and returns why it was refused, if it was.
async fn offer(kind: &Kind, file: &[u8], path: &Path) -> Option<String> {
    fs::write(path, file).unwrap();
    let server = start((kind.filter)(Source::snapshot_only()), path);
    let heap = Heap::watch();
    tokio::time::sleep(Duration::from_millis(10)).await;
    let taken = heap.peak() as usize;
    assert!(taken < MOST_BYTES, "loading {} bytes took {taken}", file.len());

    let health = server.report().filter.unwrap();
    assert_eq!(health.age_seconds.is_some(), health.snapshot_error.is_none());
    drop(server);
    // Lets the server's memory go, so that it cannot offset the next one's.
    tokio::time::sleep(Duration::from_millis(10)).await;
    health.snapshot_error
}

fn with_lie(good: &[u8], at: usize, lie: u64) -> Vec<u8> {
    let mut file = good.to_vec();
    put(&mut file, at, &lie.to_le_bytes());
    reseal(&mut file);
    file
}

#[tokio::test(start_paused = true)]
async fn a_lying_length_is_refused_without_a_large_allocation() {
    for kind in KINDS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("users.filter");
        let ids = Source::stream(|| stream::iter([1, 5, 70_000].map(Ok::<_, Infallible>)));
        start((kind.filter)(ids), &path).rebuild().await.unwrap();
        let good = fs::read(&path).unwrap();
        assert_eq!(offer(kind, &good, &path).await, None);

        let keyspace: usize = after(&good, BODY);
        let unused: usize = date_at(&good) + 16;
        let header =
            [BODY_LEN, BODY, keyspace, after(&good, keyspace), unused, after(&good, unused)];
        for at in header.into_iter().chain(kind.lengths.iter().map(|at| set_at(&good) + at)) {
            for lie in LIES {
                let error = offer(kind, &with_lie(&good, at, lie), &path).await;
                let cause = if at == BODY_LEN { "truncated" } else { "malformed" };
                assert!(
                    error.as_ref().is_some_and(|e| e.contains(cause)),
                    "{lie} at {at}: {error:?}"
                );
            }
        }
        // Whatever a field is for, no value in it costs memory.
        for at in BODY..=(good.len() - 8).min(set_at(&good) + SET_FIELD_BYTES) {
            for lie in LIES {
                offer(kind, &with_lie(&good, at, lie), &path).await;
            }
        }
    }
}
