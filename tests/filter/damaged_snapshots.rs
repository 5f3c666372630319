//! A file that is not what it should be is refused by name, and requests pass through.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use tokio::time::sleep;
use tower_miss_guard::set::{Bloom, KeySet, SetBuilder, SetKind};
use tower_miss_guard::{BoxError, Filter, Key, Keyspace, NewKeys, Source};

use crate::app::{
    ABSENT, POLL, WithFilter, assert_finds_all, health, ready, save, settle, snapshot_only,
    snapshot_path, start,
};
use crate::layout::{BODY, BODY_LEN, VERSION, put, reseal, set_at};
use crate::support::MayExistNow;
use crate::support::table::Table;
use crate::support::time::secs;

const CHECKSUM: &str = "the snapshot is damaged: its checksum does not match";
const NOT_A_SNAPSHOT: &str = "the file is not a filter snapshot";

type Kind = fn(Source<u64>) -> Filter<u64>;

/// The high rate keeps the file to a few hundred bytes.
const BLOOM: Kind = |source| Filter::bloom(source, NewKeys::AtRebuild).false_positive_rate(0.99);
const BITMAP: Kind = |source| Filter::bitmap(source, NewKeys::AtRebuild);

async fn good_file(kind: Kind) -> Vec<u8> {
    let (_folder, path) = snapshot_path();
    save(kind(Table::with([1, 2, 3, 70_000]).source()), &path).await;
    fs::read(path).unwrap()
}

async fn refusal_by<K: Key>(server: Keyspace<K>) -> String {
    settle().await;
    assert!(!server.is_ready());
    health(&server).snapshot_error.expect("the refusal is reported")
}

/// Offers each file in turn to one running server.
async fn refusals(kind: Kind, files: impl IntoIterator<Item = Vec<u8>>) -> Vec<String> {
    let (_folder, path) = snapshot_path();
    let server = start(kind(Source::snapshot_only()).snapshot(&path));
    let mut errors = Vec::new();
    settle().await;
    let mut offered: File = File::create(&path).unwrap();
    for (nth, file) in (0..).zip(files) {
        offered.rewind().unwrap();
        offered.write_all(&file).unwrap();
        offered.set_len(file.len() as u64).unwrap();
        // With a time of its own each file is read, so the last error cannot pass for the next.
        offered.set_modified(UNIX_EPOCH + secs(nth)).unwrap();
        sleep(POLL).await;
        errors.push(refusal_by(server.clone()).await);
    }
    errors
}

async fn refusal(kind: Kind, file: &[u8]) -> String {
    refusals(kind, [file.to_vec()]).await.remove(0)
}

#[tokio::test(start_paused = true)]
async fn every_truncation_is_refused() {
    for kind in [BLOOM, BITMAP] {
        let good = good_file(kind).await;
        let errors = refusals(kind, (0..good.len()).map(|len| good[..len].to_vec())).await;
        assert_eq!(errors, vec!["the snapshot is truncated"; good.len()]);
    }
}

#[tokio::test(start_paused = true)]
async fn every_flipped_bit_is_refused() {
    for kind in [BLOOM, BITMAP] {
        let good = good_file(kind).await;
        let flipped = (0..good.len() * 8).map(|bit| {
            let mut file = good.clone();
            file[bit / 8] ^= 1 << (bit % 8);
            file
        });
        for (bit, error) in refusals(kind, flipped).await.into_iter().enumerate() {
            let expected = if bit / 8 < VERSION { NOT_A_SNAPSHOT } else { CHECKSUM };
            assert_eq!(error, expected, "bit {bit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_foreign_file_a_later_version_and_extra_bytes_are_refused() {
    assert_eq!(refusal(BLOOM, b"id,name\n1,ada\n").await, NOT_A_SNAPSHOT);

    let mut later = good_file(BLOOM).await;
    put(&mut later, VERSION, &2_u32.to_le_bytes());
    reseal(&mut later);
    assert!(refusal(BLOOM, &later).await.contains("format version 2"));

    let mut longer = good_file(BLOOM).await;
    longer.push(0);
    assert_eq!(refusal(BLOOM, &longer).await, CHECKSUM);
    let body_len = (longer.len() - BODY) as u64;
    put(&mut longer, BODY_LEN, &body_len.to_le_bytes());
    reseal(&mut longer);
    assert_eq!(refusal(BLOOM, &longer).await, "the snapshot is malformed: bytes follow the set");
}

#[tokio::test(start_paused = true)]
async fn a_bloom_part_with_another_seed_is_refused() {
    let mut file = good_file(BLOOM).await;
    let seed = set_at(&file) + 40 + 13;
    put(&mut file, seed, b"another");
    reseal(&mut file);
    assert!(refusal(BLOOM, &file).await.contains("malformed"));
}

#[tokio::test(start_paused = true)]
async fn another_key_type_keyspace_or_kind_of_set_is_refused() {
    let (_folder, path) = snapshot_path();
    fs::write(&path, good_file(BLOOM).await).unwrap();

    let strings = Filter::<String>::bloom(Source::snapshot_only(), NewKeys::AtRebuild);
    let error = refusal_by(start(strings.snapshot(&path))).await;
    assert_eq!(error, r#"the snapshot has key type "u64", not "string""#);

    let orders = Keyspace::builder("orders").filter(snapshot_only(&path)).start().unwrap();
    assert_eq!(refusal_by(orders).await, r#"the snapshot has keyspace "users", not "orders""#);

    let error = refusal(BITMAP, &good_file(BLOOM).await).await;
    assert_eq!(error, r#"the snapshot has set kind "bloom", not "bitmap""#);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_can_scan_passes_requests_and_then_replaces_a_damaged_file() {
    let ((_folder, path), table) = (snapshot_path(), Table::with(1..=100));
    fs::write(&path, &good_file(BLOOM).await[..100]).unwrap();
    table.state().scan_time = secs(30);
    let app = table.start(table.scanned_filter(NewKeys::AtRebuild).snapshot(&path));
    refusal_by(app.users.clone()).await;
    assert_finds_all(&app, 1..=100).await;
    assert!(!app.rejects(ABSENT).await);

    sleep(secs(31)).await;
    assert_eq!(app.filter_health().snapshot_error, None);
    ready(&start(snapshot_only(&path))).await;
}

/// A Bloom filter to which something happens as its first reading begins.
struct Disturbed<F>(F, AtomicBool);

fn disturbed<F>(path: &Path, event: F) -> Keyspace<u64>
where
    F: Fn() -> io::Result<()> + Send + Sync + 'static,
{
    let kind = Disturbed(event, AtomicBool::new(false));
    start(Filter::custom(kind, Source::snapshot_only(), NewKeys::AtRebuild).snapshot(path))
}

impl<F: Fn() -> io::Result<()> + Send + Sync + 'static> SetKind for Disturbed<F> {
    fn name(&self) -> &str {
        "bloom"
    }

    fn builder(&self, expected: Option<u64>) -> Result<Box<dyn SetBuilder>, BoxError> {
        Bloom::new(0.01)?.builder(expected)
    }

    fn read_from(&self, reader: &mut dyn Read, len: u64) -> io::Result<Box<dyn KeySet>> {
        if !self.1.swap(true, SeqCst) {
            self.0()?;
        }
        Bloom::new(0.01).unwrap().read_from(reader, len)
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_overwritten_while_it_is_read_hides_no_key() {
    // Larger than a read buffer, so the old file's seed meets the new file's bits.
    let large =
        || Table::with(1..=100_u64).scanned_filter(NewKeys::AtRebuild).false_positive_rate(1e-12);
    let ((_folder, path), (_elsewhere, newer)) = (snapshot_path(), snapshot_path());
    save(large(), &path).await;
    save(large(), &newer).await;
    let target = path.clone();
    let server = disturbed(&path, move || fs::copy(&newer, &target).map(drop));
    ready(&server).await;
    assert!((1..=100).all(|id| server.may_exist_now(&id)));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_could_not_be_read_is_tried_again() {
    let (_folder, path) = snapshot_path();
    fs::write(&path, good_file(BLOOM).await).unwrap();
    let server = disturbed(&path, || Err(io::Error::from_raw_os_error(5)));
    assert!(refusal_by(server.clone()).await.starts_with("snapshot file:"));
    ready(&server).await;
    assert_eq!(health(&server).snapshot_error, None);
}
