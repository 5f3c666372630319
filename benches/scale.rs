//! Builds a large filter through a keyspace, beside one plain `bloomfilter::Bloom`, and times its
//! lookups beside that, `fastbloom` and `sbbf-rs-safe`.
//!
//! It fails if a key is lost or the false-positive rate is not kept.

mod support;

use std::convert::Infallible;
use std::hint::black_box;
use std::ops::Range;

use clap::Parser;
use cpu_time::ThreadTime;
use futures::FutureExt;
use siphasher::sip::SipHasher13;
use tokio::runtime::Runtime;
use tower_miss_guard::lookup::EncodedKey;
use tower_miss_guard::set::{Bloom, KeySet, SetKind};
use tower_miss_guard::{BoxError, Filter, KeySink, Keyspace, NewKeys, Source};

use self::support::{Comparison, Heap, compare, seconds, spread};

const ABSENT_PROBES: u64 = 10_000_000;
const MB: f64 = 1e6;

#[derive(Parser)]
struct Args {
    /// How many keys to build from.
    #[arg(default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// The false-positive rate.
    #[arg(long, default_value_t = 0.01)]
    rate: f64,
    /// Build without a count hint.
    #[arg(long)]
    no_hint: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Built {
    keyspace: Keyspace<u64>,
    seconds: f64,
    bytes: f64,
    peak: f64,
}

fn source(keys: u64, key: impl Fn(u64) -> u64 + Copy + Send + Sync + 'static) -> Source<u64> {
    Source::scan(move |mut sink: KeySink<u64>| async move {
        for n in 0..keys {
            sink.push(&key(n)).await;
        }
        Ok::<_, Infallible>(())
    })
}

fn build(runtime: &Runtime, filter: Filter<u64>) -> Built {
    let _context = runtime.enter();
    let heap = Heap::watch();
    let keyspace = Keyspace::builder("scale").filter(filter).start().expect("valid settings");
    let seconds = seconds(|| runtime.block_on(keyspace.ready()));
    let bytes = keyspace.report().filter.expect("it has a filter").bytes as f64;
    Built { keyspace, seconds, bytes, peak: heap.peak() }
}

fn may_exist(keyspace: &Keyspace<u64>, key: u64) -> bool {
    keyspace.may_exist(&key).now_or_never().expect("there is nothing to wait for")
}

/// Counts on two threads, since this takes longer than the build.
fn count(range: Range<u64>, test: impl Fn(u64) -> bool + Sync) -> u64 {
    let middle = range.start.midpoint(range.end);
    let count = |range: Range<u64>| range.filter(|&n| test(n)).count() as u64;
    std::thread::scope(|scope| {
        let upper = scope.spawn(|| count(middle..range.end));
        count(range.start..middle) + upper.join().expect("no panic")
    })
}

type Contains<'a> = &'a dyn Fn(u64) -> bool;

/// Nanoseconds of this thread's time for a lookup. Each round goes on where the last one stopped.
fn lookups(keys: Range<u64>, contains: Contains<'_>) -> impl FnMut() -> f64 {
    const ROUND: usize = 200_000;
    let mut keys = keys.cycle().map(spread);
    move || {
        let began = ThreadTime::now();
        for key in keys.by_ref().take(ROUND) {
            black_box(contains(black_box(key)));
        }
        began.elapsed().as_secs_f64() * 1e9 / ROUND as f64
    }
}

/// Prints the times for present and absent keys, and returns the ratio for absent ones.
fn compare_lookups(name: &str, keys: u64, ours: Contains<'_>, peer: Contains<'_>) -> f64 {
    let [present, absent] = [0..keys, keys..u64::MAX]
        .map(|keys| compare(21, lookups(keys.clone(), ours), lookups(keys, peer)));
    for (kind, Comparison { ours, peer, ratio }) in [("present", &present), ("absent", &absent)] {
        println!("{kind} key, {name}: {ours:.0} ns and {peer:.0} ns, ratio {ratio:.2}");
    }
    absent.ratio
}

/// Each peer has a keyed hash, as a filter of clients' keys needs.
fn compare_with_fastest(keys: u64, rate: f64, ours: Contains<'_>) {
    let mut fast = fastbloom::BloomFilter::with_false_pos(rate).seed(&1).expected_items(keys as _);
    for n in 0..keys {
        fast.insert(&spread(n));
    }
    compare_lookups("the set and fastbloom on the integer", keys, ours, &|key| fast.contains(&key));

    // It takes a size and no rate. Its blocks need about a sixth more room for the same rate.
    let bits_per_key = (fast.num_bits() as f64 / keys as f64 * 7.0 / 6.0).ceil();
    let mut blocks = sbbf_rs_safe::Filter::new(bits_per_key as usize, keys as usize);
    let hasher = SipHasher13::new_with_keys(1, 2);
    let hash = |key: u64| hasher.hash(EncodedKey::new(&key).as_bytes());
    for n in 0..keys {
        blocks.insert_hash(hash(spread(n)));
    }
    let contains = |key| blocks.contains_hash(hash(key));
    compare_lookups("the set and sbbf-rs-safe on its text", keys, ours, &contains);
}

fn set_alone(keys: u64, rate: f64) -> Result<Box<dyn KeySet>, BoxError> {
    let mut set = Bloom::new(rate)?.builder(Some(keys))?;
    for n in 0..keys {
        set.insert(EncodedKey::new(&spread(n)).as_bytes())?;
    }
    set.finish()
}

fn bitmap(runtime: &Runtime, keys: u64) {
    // With no holes the ids would compress to almost nothing.
    let id = |n| n + n / 15;
    let Built { keyspace, seconds, bytes, peak } =
        build(runtime, Filter::bitmap(source(keys, id), NewKeys::Announced));
    println!(
        "bitmap, one id in 16 missing: {seconds:.1} s, {:.1} MB, peak {:.1} MB",
        bytes / MB,
        peak / MB
    );
    let wrong =
        count(0..id(keys).min(ABSENT_PROBES), |id| may_exist(&keyspace, id) == (id % 16 == 15));
    assert_eq!(wrong, 0, "the bitmap is not exact");
}

fn main() {
    let Args { keys, rate, no_hint, .. } = Args::parse();
    // On a runtime of its own, whose end frees it before the next build is weighed.
    bitmap(&Runtime::new().expect("a runtime"), keys);
    let runtime = Runtime::new().expect("a runtime");

    let filter = Filter::bloom(source(keys, spread), NewKeys::Announced).false_positive_rate(rate);
    let ours = build(&runtime, if no_hint { filter } else { filter.expected_keys(keys) });
    let megabytes: f64 = ours.bytes / MB;
    let bits: f64 = ours.bytes * 8.0;
    println!(
        "bloom: {:.1} s, {megabytes:.1} MB ({bits:.3e} bits), peak {:.1} MB",
        ours.seconds,
        ours.peak / MB
    );

    let mut plain = bloomfilter::Bloom::new_for_fp_rate_with_seed(
        keys as usize,
        rate,
        b"one plain filter, and its seed..",
    )
    .expect("a plain filter");
    let plain_seconds = seconds(|| {
        for n in 0..keys {
            plain.set(&spread(n));
        }
    });
    println!("plain bloomfilter: {plain_seconds:.1} s");

    let may_exist = |key| may_exist(&ours.keyspace, key);
    let set = set_alone(keys, rate).expect("a set");
    let in_set = |key: u64| set.contains(EncodedKey::new(&key).as_bytes());
    let in_plain = |key| plain.check(&key);
    let lookup_ratio = compare_lookups("the set and plain bloomfilter", keys, &in_set, &in_plain);
    compare_lookups("the keyspace and plain bloomfilter", keys, &may_exist, &in_plain);
    compare_with_fastest(keys, rate, &in_set);

    let false_negatives = count(0..keys, |n| !may_exist(spread(n)));
    let false_positives = count(keys..keys + ABSENT_PROBES, |n| may_exist(spread(n))) as f64;
    let result = serde_json::json!({
        "keys": keys,
        "filter_bytes": ours.bytes,
        "build_speedup": plain_seconds / ours.seconds,
        "peak_over_filter": ours.peak / ours.bytes,
        "lookup_ratio": lookup_ratio,
        "false_negatives": false_negatives,
        "false_positive_rate": false_positives / ABSENT_PROBES as f64,
    });
    println!("{result}");
    assert_eq!(false_negatives, 0, "the filter lost keys");
    let allowed = rate * ABSENT_PROBES as f64;
    assert!(false_positives <= allowed * 1.01 + 4.0 * allowed.sqrt(), "the rate was not kept");
}
