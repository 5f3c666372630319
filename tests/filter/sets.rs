//! The Bloom filter, the bitmap and a user's own set.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use futures::stream;
use tower_miss_guard::set::{Bloom, KeySet, SetBuilder, SetKind};
use tower_miss_guard::{BoxError, Filter, Key, NewKeys, RebuildError, Source};

use crate::app::{
    ABSENT, WithFilter, assert_finds_all, health, loaded, ready, snapshot_path, start,
};
use crate::support::MayExistNow;
use crate::support::table::Table;

fn scan_of<K: Key, I>(keys: I) -> Source<K>
where
    I: IntoIterator<Item = K, IntoIter: Send> + Clone + Send + Sync + 'static,
{
    Source::stream(move || stream::iter(keys.clone().into_iter().map(Ok::<_, Infallible>)))
}

async fn assert_keeps_its_rate(keys: u64, hint: Option<u64>) {
    let filter = Filter::bloom(scan_of(0..keys), NewKeys::Announced).false_positive_rate(0.01);
    let users = loaded(hint.into_iter().fold(filter, Filter::expected_keys)).await;
    assert!((0..keys).all(|id| users.may_exist_now(&id)));
    // 1,000 are expected, and the limit is over six standard deviations away.
    let passed = (ABSENT..ABSENT + 100_000).filter(|id| users.may_exist_now(id)).count();
    assert!(passed < 1220, "{passed} of 100,000 absent ids passed");
}

#[tokio::test(start_paused = true)]
async fn a_bloom_filter_keeps_its_rate_with_no_hint() {
    assert_keeps_its_rate(210_000, None).await;
}

#[tokio::test(start_paused = true)]
async fn a_bloom_filter_keeps_its_rate_with_the_right_hint() {
    assert_keeps_its_rate(210_000, Some(210_000)).await;
}

#[tokio::test(start_paused = true)]
async fn a_bloom_filter_keeps_its_rate_with_a_hint_that_is_far_too_low() {
    assert_keeps_its_rate(210_000, Some(20_000)).await;
    assert_keeps_its_rate(20_000, Some(0)).await;
}

#[tokio::test(start_paused = true)]
async fn a_bloom_filter_keeps_its_rate_with_a_hint_that_is_far_too_high() {
    assert_keeps_its_rate(50_000, Some(50_000_000)).await;
    // Enough keys for the parts to be made at the hinted size, and filled on two threads.
    assert_keeps_its_rate(150_000, Some(3_200_000)).await;
}

#[test]
fn a_bloom_set_holds_its_keys_for_any_number_of_probes_also_once_stored() {
    for rate in [0.5, 0.2, 0.1, 0.05, 0.02, 0.001, 1e-12] {
        let bloom: Bloom = Bloom::new(rate).unwrap();
        let mut builder: Box<dyn SetBuilder> = bloom.builder(None).unwrap();
        for key in 0..2000_u32 {
            builder.insert(&key.to_le_bytes()).unwrap();
        }
        let set: Box<dyn KeySet> = builder.finish().unwrap();
        let mut stored: Vec<u8> = Vec::new();
        set.write_to(&mut stored).unwrap();
        let read: Box<dyn KeySet> = bloom.read_from(&mut &stored[..], stored.len() as u64).unwrap();

        for key in 0..6000_u32 {
            let is_held: bool = set.contains(&key.to_le_bytes());
            assert!(is_held || key >= 2000, "{key} is lost at {rate}");
            assert_eq!(read.contains(&key.to_le_bytes()), is_held, "{key} at {rate}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_highest_hint_leaves_a_small_filter_small() {
    let filter = Filter::bloom(scan_of(0..1000), NewKeys::Announced).expected_keys(u64::MAX);
    let users = loaded(filter).await;
    assert!((0..2000).filter(|id| users.may_exist_now(id)).eq(0..1000));
    assert!(health(&users).bytes < 64 << 10);
}

#[tokio::test(start_paused = true)]
async fn a_bitmap_is_exact_in_any_order_and_with_repeats() {
    let exists = |id: &u64| id % 7 != 3 && !(70_000..140_000).contains(id);
    let ascending = Vec::from_iter((0..150_000).filter(exists));
    let descending = Vec::from_iter(ascending.iter().rev().copied());
    let mut shuffled = [&ascending[..], &ascending[..1000]].concat();
    fastrand::Rng::with_seed(7).shuffle(&mut shuffled);
    for ids in [ascending, descending, shuffled] {
        let users = loaded(Filter::bitmap(scan_of(ids), NewKeys::Announced)).await;
        assert!((0..150_000).all(|id| users.may_exist_now(&id) == exists(&id)));
        assert!(health(&users).bytes < 150_000 / 8 + 4096);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bitmap_holds_negative_and_extreme_ids() {
    let ids = [5, -1, i64::MIN, 0, i64::MAX, -70_000];
    let users = loaded(Filter::bitmap(scan_of(ids), NewKeys::Announced)).await;
    assert!(ids.iter().all(|id| users.may_exist_now(id)));
    assert!(
        ![-5, 1, -2, i64::MIN + 1, i64::MAX - 1, 70_000].iter().any(|id| users.may_exist_now(id))
    );
}

#[tokio::test(start_paused = true)]
async fn a_bitmap_of_sparse_ids_fails_early_and_points_to_the_bloom_filter() {
    let taken = Arc::new(AtomicU64::new(0));
    let counter = taken.clone();
    let scattered = move |_| counter.fetch_add(1, SeqCst).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let users = start(Filter::bitmap(scan_of((0..1_000_000).map(scattered)), NewKeys::Announced));
    let error = users.rebuild().await.unwrap_err().to_string();
    assert!(error.contains("too sparse for a bitmap; use `Filter::bloom`"), "{error}");
    assert!(taken.load(SeqCst) < 300_000);
    assert!(users.may_exist_now(&1));
}

/// An exact set that calls `hook` with the name of each step of its building.
#[derive(Clone)]
struct Hooked {
    keys: HashSet<Vec<u8>>,
    hook: Arc<dyn Fn(&'static str) + Send + Sync>,
}

const STEPS: [&str; 4] = ["builder", "insert", "finish", "bytes"];

fn hooked(source: Source<u64>, hook: impl Fn(&'static str) + Send + Sync + 'static) -> Filter<u64> {
    let kind = Hooked { keys: HashSet::new(), hook: Arc::new(hook) };
    Filter::custom(kind, source, NewKeys::Announced)
}

impl SetKind for Hooked {
    fn name(&self) -> &str {
        "hooked"
    }

    fn builder(&self, _: Option<u64>) -> Result<Box<dyn SetBuilder>, BoxError> {
        (self.hook)("builder");
        Ok(Box::new(self.clone()))
    }
}

impl SetBuilder for Hooked {
    fn insert(&mut self, key: &[u8]) -> Result<(), BoxError> {
        (self.hook)("insert");
        self.keys.insert(key.to_vec());
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn KeySet>, BoxError> {
        (self.hook)("finish");
        Ok(self)
    }
}

impl KeySet for Hooked {
    fn contains(&self, key: &[u8]) -> bool {
        self.keys.contains(key)
    }

    fn bytes(&self) -> u64 {
        (self.hook)("bytes");
        self.keys.iter().map(|key| key.len() as u64).sum()
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_own_set_guards_and_takes_announcements() {
    let table = Table::with(1..=10);
    let app = table.ready(hooked(table.source(), |_| {})).await;
    assert_finds_all(&app, 1..=10).await;
    assert!(app.rejects(11).await);
    app.create(11).await;
    assert!(app.finds(11).await);
    assert_eq!(app.filter_health().bytes, 11);
}

#[tokio::test(start_paused = true)]
async fn a_set_with_no_stored_form_is_used_but_not_saved() {
    let (folder, path) = snapshot_path();
    let users = start(hooked(scan_of(1..=10), |_| {}).snapshot(path));
    let error = users.rebuild().await.unwrap_err().to_string();
    assert!(error.contains("this kind of set has no stored form"), "{error}");
    assert!(!users.may_exist_now(&11));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_set_that_panics_at_any_step_fails_one_scan_only() {
    for fatal in STEPS {
        let panics = AtomicU64::new(0);
        let panic_once = move |step| assert!(step != fatal || panics.fetch_add(1, SeqCst) > 0);
        let users = start(hooked(scan_of(1..=10), panic_once));
        assert!(matches!(users.rebuild().await, Err(RebuildError::Panicked)), "in {fatal}");
        ready(&users).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_step_of_a_build_runs_on_the_runtimes_thread() {
    let steps = Arc::new(Mutex::new(HashSet::<(_, ThreadId)>::new()));
    let seen = steps.clone();
    let note = move |step| _ = seen.lock().unwrap().insert((step, thread::current().id()));
    loaded(hooked(scan_of(0..70_000), note)).await;
    let steps = steps.lock().unwrap();
    assert_eq!(HashSet::from_iter(steps.iter().map(|&(step, _)| step)), HashSet::from(STEPS));
    assert!(steps.iter().all(|&(_, thread)| thread != thread::current().id()), "{steps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_source_that_never_waits_still_lets_other_tasks_run() {
    let eager = Source::scan(async |mut sink| {
        let other = tokio::spawn(async {});
        for id in 0..40_000_u64 {
            sink.push(&id).await;
        }
        if other.is_finished() { Ok(()) } else { Err("the other task never ran") }
    });
    start(Filter::bitmap(eager, NewKeys::Announced)).rebuild().await.unwrap();
}
