//! Version-1 files, which every later release must load. Never regenerate them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use siphasher::sip::SipHasher13;
use tower_miss_guard::{Filter, Key, Keyspace, NewKeys, Source};

use crate::app::{health, loaded, ready};
use crate::layout::{after, set_at, u64_at};
use crate::support::MayExistNow;
use crate::support::table::Table;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// With no maximum age, so that the tests do not expire.
async fn load<K: Key>(filter: Filter<K>, name: &str) -> Keyspace<K> {
    loaded(filter.snapshot(fixture(name)).max_age(Duration::MAX)).await
}

fn login(number: u64) -> String {
    format!("user-{number}")
}

/// Whether a Bloom snapshot holds a key, worked out as `docs/formats.md` says.
fn documented_lookup(file: &[u8], key: &[u8]) -> bool {
    let sip = |seed: &[u8], bytes: &[u8]| {
        SipHasher13::new_with_key(seed[..16].try_into().unwrap()).hash(bytes)
    };
    let set = set_at(file);
    let (hash, mut at) = (sip(&file[set..], key), set + 24);
    (0..u64_at(file, set + 16)).any(|_| {
        let count = u64_at(file, at);
        at += 8;
        let mut parts = Vec::new();
        for _ in 0..count {
            parts.push(&file[at + 8..after(file, at)]);
            at = after(file, at);
        }
        let part = parts[((u128::from(hash) * u128::from(count)) >> 64) as usize];
        let functions = u32::from_le_bytes(part[9..13].try_into().unwrap());
        let [a, b] = [13, 29].map(|seed| sip(&part[seed..], &hash.to_le_bytes()));
        (0..u64::from(functions)).all(|i| {
            let value = match i {
                0 => a,
                1 => b,
                _ => a.wrapping_add(i.wrapping_mul(b)) % (u64::MAX - 58),
            };
            let bit = value % (8 * u64_at(part, 1));
            part[45 + (bit / 8) as usize] >> (bit % 8) & 1 == 1
        })
    })
}

/// `user-1` to `user-1000`, in two tiers.
#[tokio::test(start_paused = true)]
async fn a_version_1_bloom_filter_loads_whole() {
    let filter = Filter::bloom(Source::snapshot_only(), NewKeys::AtRebuild);
    let users = load(filter, "bloom-v1.filter").await;
    assert_eq!(health(&users).keys, 1000);
    assert!((0..5000).filter(|&number| users.may_exist_now(&login(number))).eq(1..=1000));
}

/// Containers of all three kinds, and a negative id.
#[tokio::test(start_paused = true)]
async fn a_version_1_bitmap_loads_whole() {
    let filter = Filter::bitmap(Source::snapshot_only(), NewKeys::AtRebuild);
    let users = load(filter, "bitmap-v1.filter").await;
    let ids = [-7].into_iter().chain(1..=1000).chain((70_000..80_000).step_by(2)).chain([140_000]);
    assert_eq!(health(&users).keys, 6002);
    assert!((-100..150_000_i64).filter(|id| users.may_exist_now(id)).eq(ids));
}

/// Even ids up to 2,000, in a Bloom filter of two parts.
#[tokio::test(start_paused = true)]
async fn a_version_1_snapshot_with_a_highest_id_loads_whole() {
    let filter = Filter::bloom(Source::snapshot_only(), NewKeys::AtRebuild);
    let users = load::<u64>(filter, "increasing-v1.filter").await;
    assert!((0..5000).filter(|id| users.may_exist_now(id)).eq((2..=2000).step_by(2)));

    let filter = Filter::bloom(Source::snapshot_only(), NewKeys::Confirmed).check_one_in(0);
    let table = Table::with([2_u64, 3000]);
    let filter = filter.snapshot(fixture("increasing-v1.filter"));
    let app = table.serve(table.confirmed().filter(filter));
    ready(&app.users).await;
    assert!(app.finds(3000).await && app.rejects(3001).await);
}

#[test]
fn the_documented_hashing_finds_the_keys_of_a_bloom_snapshot() {
    let file = std::fs::read(fixture("bloom-v1.filter")).unwrap();
    assert!((0..5000).filter(|&n| documented_lookup(&file, login(n).as_bytes())).eq(1..=1000));

    let file = std::fs::read(fixture("increasing-v1.filter")).unwrap();
    let ids = (0..5000).filter(|id| documented_lookup(&file, id.to_string().as_bytes()));
    assert!(ids.eq((2..=2000).step_by(2)));
}
