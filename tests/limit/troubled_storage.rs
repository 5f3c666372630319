//! A keyspace with a confirm query, whose storage is in trouble during a flood.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use http::{Method, Request, StatusCode};
use tower::{Layer, ServiceBuilder, service_fn};
use tower_miss_guard::report::{Advice, Report};
use tower_miss_guard::{BoxError, Filter, Keyspace, KeyspaceBuilder, NewKeys, Source};

use crate::support::origin::{Fault, Origin, Plan};
use crate::support::time::{ms, secs};
use crate::support::traffic::{
    Account, App, Call, Entry, FLOODER, Guard, Log, MISSING, POPULAR, REGULARS, by_id, handle,
    respond,
};

const FLOOD: Range<Duration> = secs(3)..secs(12);
const LOCK: Range<Duration> = secs(5)..secs(8);
/// The handler finds these, and the query, a moment later, does not.
const SHORT_LIVED: Range<u64> = 500_000..500_003;
/// More than the flood asks for.
const DELETED: Range<u64> = MISSING..MISSING + 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Lock,
    LockWithOnePool,
    LockWithNoFilter,
    SlowQuery,
    /// As text with a NUL is for PostgreSQL.
    KeysThatFail,
    DeletedKeys,
    LostTrust,
    Deletes,
    Comments,
}

impl Trouble {
    fn plan(self) -> Plan {
        match self {
            Self::Lock | Self::LockWithOnePool | Self::LockWithNoFilter => {
                Plan::DATABASE.with(Fault::Pause, LOCK)
            }
            _ => Plan::DATABASE,
        }
    }

    fn keyspace(self, origin: &Origin) -> KeyspaceBuilder<u64> {
        let pool: Origin = match self {
            Self::LockWithOnePool => origin.clone(),
            _ => origin.other_pool(4, ms(4)),
        };
        let existing = move |mut keys: Vec<u64>| {
            let size: f64 = if self == Self::SlowQuery { keys.len() as f64 / 4.0 } else { 1.0 };
            pool.work(size).map(move |_| {
                if self == Self::KeysThatFail && keys.iter().any(|&key| key >= MISSING) {
                    return Err(BoxError::from("invalid byte sequence"));
                }
                keys.retain(|key| *key < MISSING && !SHORT_LIVED.contains(key));
                Ok(keys)
            })
        };
        let rows: KeyspaceBuilder<u64> = Keyspace::builder("rows").confirm(existing);
        let scanned: Vec<u64> = match self {
            Self::LockWithNoFilter => return rows,
            Self::DeletedKeys => POPULAR.chain(DELETED).collect(),
            _ => POPULAR.collect(),
        };
        rows.filter(Filter::bloom(Source::keys(scanned), NewKeys::Confirmed))
    }

    fn send(self, app: &App, until: Duration) {
        app.regulars(200.0, secs(1)..until);
        if self == Self::LostTrust {
            for (key, at) in SHORT_LIVED.zip([ms(1000), ms(1500), ms(2000)]) {
                app.burst(1, at, move |_, _| Call::get(key).from(1));
            }
        }
        let mut keys: Range<u64> = DELETED;
        app.arrivals(1500.0, FLOOD.start..until, move |_, _| {
            let call: Call = Call::get(keys.next().unwrap()).from(FLOODER);
            match self {
                Self::KeysThatFail => call.answered(StatusCode::INTERNAL_SERVER_ERROR),
                Self::Deletes => call.method(Method::DELETE),
                Self::Comments => call.method(Method::POST),
                _ => call,
            }
        });
    }
}

/// Returns the report at the flood's end.
async fn assert_regulars_are_served(trouble: Trouble, since: Duration) -> Report {
    let origin: Origin = Origin::new(trouble.plan());
    let app: App = App::protect(trouble.keyspace(&origin), by_id().existence_is_public(), origin);
    trouble.send(&app, FLOOD.end);
    let report: Report = app.report_at(FLOOD.end).await;
    let regulars: Log = app.finish().await.group(REGULARS);
    let served: f64 = regulars.sent_since(since).served_within(secs(1));
    println!("{trouble:?}: {served:.1}% within 1 s");
    assert!(served >= 98.0, "{trouble:?}: {served}%");
    let is_hidden =
        |entry: &Entry| entry.call.key < MISSING && entry.status == Some(StatusCode::NOT_FOUND);
    assert_eq!(regulars.count(is_hidden), 0, "{trouble:?}");
    // The query answers a flood of deleted keys in full.
    let needs_nothing: bool = report.missing.advice == Advice::NothingNeeded;
    assert_eq!(needs_nothing, trouble == Trouble::DeletedKeys, "{trouble:?}");

    let control: App = App::start(Guard::None, trouble.plan());
    let control: Log = control.run(|app| trouble.send(app, since + secs(3))).await;
    let served: f64 = control.group(REGULARS).sent_since(since).served_within(secs(1));
    assert!(served < 60.0, "{trouble:?}: {served}% were served unguarded");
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
    let since: Duration = FLOOD.start + secs(2);
    let report: Report = assert_regulars_are_served(Trouble::SlowQuery, since).await;
    assert!(report.confirm.unwrap().waiting < 5000);
}

#[tokio::test(start_paused = true)]
async fn keys_that_fail_the_query_and_the_handler_crowd_nobody_out() {
    assert_regulars_are_served(Trouble::KeysThatFail, FLOOD.start).await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_deleted_keys_goes_to_the_query_although_the_filter_has_them() {
    let report: Report = assert_regulars_are_served(Trouble::DeletedKeys, FLOOD.start).await;
    assert!(report.total.rejected > 12_500 && report.total.empty_hits < 300, "{:?}", report.total);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_has_lost_trust_leaves_the_flood_to_the_limit() {
    let report: Report = assert_regulars_are_served(Trouble::LostTrust, FLOOD.start).await;
    assert_eq!(report.total.rejected, 0);
    assert!(!report.confirm.unwrap().trusted);
}

#[tokio::test(start_paused = true)]
async fn writes_to_missing_records_count_as_empty_hits_and_crowd_nobody_out() {
    for trouble in [Trouble::Deletes, Trouble::Comments] {
        let report: Report = assert_regulars_are_served(trouble, FLOOD.start).await;
        assert!(report.total.empty_hits > 3000, "{trouble:?}: {:?}", report.total);
    }
}

/// How long a stranger waits for its 404 in a flood, after the owner of record 7 has read it.
async fn strangers_wait(asked: u64, has_query: bool) -> Duration {
    const OWNER: u64 = 1;
    const STRANGER: u64 = 2;
    let mut rows: KeyspaceBuilder<u64> = Keyspace::builder("rows");
    if has_query {
        rows = rows.confirm(async |mut keys: Vec<u64>| {
            keys.retain(|&key| key == 7);
            Ok::<Vec<u64>, BoxError>(keys)
        });
    }
    let rows: Keyspace<u64> =
        rows.filter(Filter::bloom(Source::keys([7]), NewKeys::Announced)).start().unwrap();
    let origin: Origin = Origin::new(Plan::elastic(ms(100)).spread(0.0));
    let handler = service_fn(move |_| handle(origin.clone()).map(respond));
    let with_cookie = |mut request: Request<String>| {
        if request.extensions_mut().remove::<Account>().is_some() {
            request.headers_mut().insert("cookie", "session=owner".parse().unwrap());
        }
        request
    };
    let guarded = rows.protect(by_id().existence_is_private()).layer(handler);
    let app: App = App::of(ServiceBuilder::new().map_request(with_cookie).service(guarded));
    assert!(app.send(Call::get(7).from(OWNER).signed_in(OWNER)).await.is_served());

    app.burst(1000, ms(100), |number, _| Call::missing(number).from(STRANGER));
    app.sleep_until(ms(310)).await;
    let stranger: Entry =
        app.send(Call::get(asked).from(STRANGER).answered(StatusCode::NOT_FOUND)).await;
    assert!(stranger.is_served() && stranger.reached_handler.is_some(), "{stranger:?}");
    stranger.held()
}

#[tokio::test(start_paused = true)]
async fn in_a_flood_a_stranger_waits_as_long_for_a_private_record_as_for_a_missing_one() {
    for has_query in [true, false] {
        let private: Duration = strangers_wait(7, has_query).await;
        let missing: Duration = strangers_wait(8, has_query).await;
        assert!(missing > ms(250), "the stranger did not have to queue");
        assert_eq!(private, missing);
    }
}
