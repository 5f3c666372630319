//! A keyspace with a confirm query, whose storage is in trouble during a flood.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_miss_guard::http::by_request;
use tower_miss_guard::report::{Advice, Report};
use tower_miss_guard::{BloomGuardLayer, BoxError, Filter, Keyspace, NewKeys, Source};

use crate::origin::{DATABASE, Origin, Plan, ms, secs};
use crate::traffic::{
    App, Limit, MISSING, POPULAR, Tally, Visitors, get, key_of, look_up, request, respond,
};

const FLOOD: Range<Duration> = secs(3)..secs(15);
const LOCK: Range<Duration> = secs(5)..secs(8);
const FLOODER: Option<u32> = Some(100_000);
const REGULARS: Visitors = Visitors {
    per_second: 200.0,
    present: 40,
    turnover: 0.0,
    popular_keys: 100,
    have_addresses: true,
};
/// The handler finds these, and the query, a moment later, does not.
const SHORT_LIVED: u64 = 500_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Lock,
    LockWithOnePool,
    LockWithNoFilter,
    SlowQuery,
    KeysWithNul,
    DeletedKeys,
    LostTrust,
    Deletes,
    Comments,
}

async fn run(trouble: Trouble, limit: Limit, ends: Duration) -> (Tally, Report) {
    use Trouble::*;
    let is_locked = matches!(trouble, Lock | LockWithOnePool | LockWithNoFilter);
    let plan = if is_locked { Plan { locked: LOCK, ..DATABASE } } else { DATABASE };
    let origin = Origin::new(plan.clone());
    let query_pool = if trouble == LockWithOnePool { origin.clone() } else { Origin::new(plan) };
    let existing = move |keys: Vec<String>| {
        let work =
            query_pool.work(if trouble == SlowQuery { keys.len() as f64 / 4.0 } else { 1.0 });
        async move {
            work.await.map_err(|_| "storage failed")?;
            let ids = keys.iter().map(|key| key.parse()).collect::<Result<Vec<u64>, _>>()?;
            let exists = |id: &u64| *id < MISSING && *id / 1000 != SHORT_LIVED / 1000;
            Ok::<_, BoxError>(ids.into_iter().filter(exists).map(|id| id.to_string()).collect())
        }
    };
    let deleted = MISSING..MISSING + if trouble == DeletedKeys { 60_000 } else { 0 };
    let scanned = Source::keys(POPULAR.chain(deleted).map(|id| id.to_string()));
    let mut rows = Keyspace::builder("rows").confirm(existing);
    if trouble != LockWithNoFilter {
        rows = rows.filter(Filter::bloom(scanned, NewKeys::Confirmed));
    }
    let rows = limit.start(rows);
    let by_key = by_request(|request| Some(key_of(request).to_owned())).existence_is_public();
    let handler = move |request| look_up(origin.clone(), request);
    // A limit that is turned off still keeps the scores that send a debtor's keys to the query.
    let app = if (trouble, limit) == (DeletedKeys, Limit::Off) {
        App::of(BloomGuardLayer::new(&rows, by_key).layer(service_fn(handler)))
    } else {
        App::new(&rows, by_key, handler)
    };

    if trouble == LostTrust {
        let keys = SHORT_LIVED..;
        for (key, at) in keys.zip([secs(1), secs(2)]) {
            let app = app.clone();
            tokio::spawn(
                async move { (sleep(at).await, app.send(get(key, Some(1)), secs(1)).await) },
            );
        }
    }
    let keys = app.clone();
    let flood = app.arrivals(3, 3000.0, FLOOD.start..ends, move |_| {
        let key = keys.unused_key(MISSING);
        let request = match trouble {
            KeysWithNul => get(format!("{key}%00"), FLOODER),
            Deletes => request(Method::DELETE, key, FLOODER),
            Comments => request(Method::POST, key, FLOODER),
            _ => get(key, FLOODER),
        };
        (request, secs(10), Tally::default())
    });
    let near_the_end = async {
        sleep(ends).await;
        rows.report()
    };
    let ([old, new], report) = tokio::join!(app.visitors(REGULARS, ends), near_the_end);
    flood.abort();
    (old.and(&new), report)
}

/// Returns the report, with the limit on.
async fn assert_regulars_are_served(trouble: Trouble, calm_from: Duration) -> Report {
    let (reads, report) = run(trouble, Limit::On, FLOOD.end).await;
    let served = reads.served(calm_from, secs(1));
    println!("{trouble:?}: {served:.1}% within 1 s");
    assert!(served >= 98.0, "{trouble:?}: {served}%");
    assert_eq!(reads.count(StatusCode::NOT_FOUND), 0, "{trouble:?}");
    // The query answers a flood of deleted keys in full.
    let needs_nothing = report.missing.advice == Advice::NothingNeeded;
    assert_eq!(needs_nothing, trouble == Trouble::DeletedKeys, "{trouble:?}");

    let unlimited =
        run(trouble, Limit::Off, calm_from + secs(2)).await.0.served(calm_from, secs(1));
    assert!(unlimited < 90.0, "{trouble:?}: {unlimited}% were served with no limit");
    report
}

#[tokio::test(start_paused = true)]
async fn reads_recover_two_seconds_after_a_lock() {
    for trouble in [Trouble::Lock, Trouble::LockWithOnePool, Trouble::LockWithNoFilter] {
        assert_regulars_are_served(trouble, LOCK.end + secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_rows_do_not_wait_for_a_query_that_is_behind() {
    let report = assert_regulars_are_served(Trouble::SlowQuery, FLOOD.start + secs(2)).await;
    assert!(report.confirm.unwrap().waiting < 7000);
}

#[tokio::test(start_paused = true)]
async fn keys_that_fail_the_query_and_the_handler_crowd_nobody_out() {
    assert_regulars_are_served(Trouble::KeysWithNul, FLOOD.start).await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_deleted_keys_goes_to_the_query_although_the_filter_has_them() {
    let report = assert_regulars_are_served(Trouble::DeletedKeys, FLOOD.start).await;
    assert!(report.total.rejected > 34_000 && report.total.empty_hits < 300, "{:?}", report.total);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_has_lost_trust_leaves_the_flood_to_the_limit() {
    let report = assert_regulars_are_served(Trouble::LostTrust, FLOOD.start).await;
    assert_eq!((report.total.rejected, report.confirm.unwrap().trusted), (0, false));
}

#[tokio::test(start_paused = true)]
async fn writes_to_missing_records_count_as_empty_hits_and_crowd_nobody_out() {
    for trouble in [Trouble::Deletes, Trouble::Comments] {
        let report = assert_regulars_are_served(trouble, FLOOD.start).await;
        assert!(report.total.empty_hits > 3000, "{trouble:?}: {:?}", report.total);
    }
}

/// How long a stranger waits for its 404 in a flood, after the owner of record 7 has read it.
async fn strangers_wait(asked: u64, has_query: bool) -> Duration {
    let existing =
        async |ids: Vec<u64>| Ok::<_, BoxError>(ids.into_iter().filter(|&id| id == 7).collect());
    let rows = Keyspace::builder("rows");
    let rows = if has_query { rows.confirm(existing) } else { rows };
    let rows = rows.filter(Filter::bloom(Source::keys([7]), NewKeys::Announced)).start().unwrap();
    let (calls, by_id) = (Arc::new(AtomicU64::new(0)), by_request(|r| key_of(r).parse().ok()));
    let counted = calls.clone();
    let app = App::new(&rows, by_id.existence_is_private(), move |request| {
        let is_shown = key_of(&request) == "7" && request.headers().contains_key("cookie");
        counted.fetch_add(1, Relaxed);
        async move {
            sleep(ms(500)).await;
            respond(if is_shown { StatusCode::OK } else { StatusCode::NOT_FOUND })
        }
    });
    let mut owner = get(7, Some(1));
    owner.headers_mut().insert("cookie", "session=owner".parse().unwrap());
    assert_eq!(app.send(owner, secs(1)).await, Some(StatusCode::OK));

    for key in MISSING..MISSING + 100 {
        tokio::spawn(app.send(get(key, Some(2)), secs(10)));
    }
    sleep(ms(100)).await;
    let began = Instant::now();
    assert_eq!(app.send(get(asked, Some(2)), secs(10)).await, Some(StatusCode::NOT_FOUND));
    assert_eq!(calls.load(Relaxed), 102);
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn in_a_flood_a_stranger_waits_as_long_for_a_private_record_as_for_a_missing_one() {
    for has_query in [true, false] {
        let (private, missing) =
            (strangers_wait(7, has_query).await, strangers_wait(8, has_query).await);
        assert!(missing > secs(1), "the stranger did not have to queue");
        assert_eq!(private, missing);
    }
}
