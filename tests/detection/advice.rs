//! Each kind of advice, with one case where it must appear and the nearest case where it must not.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::routing::any;
use http::StatusCode;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_miss_guard::axum::path_param;
use tower_miss_guard::http::{HttpLookup, UrlPath, by_url};
use tower_miss_guard::report::{Advice, Report};
use tower_miss_guard::{
    AlarmState, Filter, HitRateLayer, Keyspace, KeyspaceBuilder, Mode, NewKeys, NotStored,
    PassReason, Source,
};

use crate::fixture::{BROKEN, MISSING, STORED, exact_filter, table, users};
use crate::site::FLOODER;
use crate::support::Logs;
use crate::support::app::filter_of;
use crate::support::client::{Fields, header_map, request};
use crate::support::site::Site;
use crate::support::table::{Fault, Table};
use crate::support::time::ms;

type Sent = http::Request<String>;

#[derive(Clone, Copy)]
enum Layer {
    HitRate,
    Protect,
    /// `by_url`, on a keyspace of its own.
    DropIn,
}

/// A service and its traffic.
#[derive(Clone, Copy)]
struct Case {
    keyspace: fn(&Table) -> KeyspaceBuilder<u64>,
    layer: Layer,
    lookup: fn(HttpLookup<u64>) -> HttpLookup<u64>,
    /// The handler's answer for a missing id.
    miss: (u16, Fields<'static>),
    nth_request: fn(u64) -> Sent,
    requests: u64,
    /// Requests come in bursts of this many, at 200 a second in all.
    burst: u64,
}

/// A scan of missing ids for 4 s, against a negative cache and the miss limit.
const SCAN: Case = Case {
    keyspace: |_| users(),
    layer: Layer::Protect,
    lookup: HttpLookup::existence_is_public,
    miss: (404, &[]),
    nth_request: |nth| get(MISSING + nth),
    requests: 800,
    burst: 10,
};
const DEAD_LINK: Case = Case { nth_request: |_| get(MISSING), burst: 1, ..SCAN };
const FILTERED: Case = Case { keyspace: |_| users().filter(exact_filter()), ..SCAN };
const CONFIRMED: Case = Case { keyspace: confirmed, ..SCAN };
const LIMITED: Case = Case { keyspace: |_| users().misses_per_second(10), ..SCAN };

fn confirmed(table: &Table) -> KeyspaceBuilder<u64> {
    table.confirmed().filter(table.checked_filter())
}

fn get(id: u64) -> Sent {
    from(FLOODER, &format!("GET /{id}"))
}

fn from(caller: &str, line: &str) -> Sent {
    request(line, &[("x-forwarded-for", caller)])
}

/// The handler allows an extension, and takes any other text for a record that exists.
fn id_of(path: &str) -> u64 {
    path[1..].trim_end_matches(".json").parse().unwrap_or(1)
}

impl Case {
    async fn report(self) -> Report {
        let table: Table = table();
        let users: Keyspace<u64> = (self.keyspace)(&table).start().unwrap();
        let handler = any(async move |request: Request| {
            match table.status(id_of(request.uri().path())).await {
                StatusCode::NOT_FOUND => {
                    (StatusCode::from_u16(self.miss.0).unwrap(), header_map(self.miss.1))
                }
                status => (status, header_map(&[])),
            }
        });
        let lookup = (self.lookup)(path_param("/{id}", "id"));
        let router: Router = Router::new().route("/{id}", handler);
        let urls: Keyspace<UrlPath> = Keyspace::urls().start().unwrap();
        let site: Site = Site(match self.layer {
            Layer::HitRate => router.layer(HitRateLayer::new(&users, lookup)),
            Layer::Protect => router.layer(users.protect(lookup)),
            Layer::DropIn => router.layer(urls.protect(by_url())),
        });
        let mut requests = JoinSet::new();
        for nth in 0..self.requests {
            requests.spawn(site.send((self.nth_request)(nth)));
            if (nth + 1).is_multiple_of(self.burst) {
                sleep(ms(5 * self.burst)).await;
            }
        }
        sleep(ms(10)).await;
        if matches!(self.layer, Layer::DropIn) { urls.report() } else { users.report() }
    }
}

/// A pattern of advice, the case where it must appear, and the nearest where it must not.
macro_rules! advice_table {
    ($($kind:pat => $appears:expr, but not $nearest:expr;)*) => {
        [$((stringify!($kind), (|advice| matches!(advice, $kind)) as fn(Advice) -> bool, $appears, $nearest)),*]
    };
}

#[tokio::test(start_paused = true)]
async fn each_kind_appears_where_the_counts_show_it_and_not_in_the_nearest_case() {
    #[derive(Clone)]
    struct Session;
    let with_session = |_| {
        let mut request: Sent = get(MISSING);
        request.extensions_mut().insert(Session);
        request
    };
    let unfinished_scan = |_: &Table| {
        let source = Source::stream(futures::stream::pending::<Result<u64, Infallible>>);
        users().filter(Filter::bloom(source, NewKeys::Announced))
    };
    let slow_scan = |_: &Table| {
        let scanned: Table = Table::with(MISSING..MISSING + 800);
        scanned.state().scan_time = ms(2500);
        users().filter(scanned.scanned_filter(NewKeys::Announced))
    };
    let failing_query = |table: &Table| {
        table.state().query_fault = Some(Fault::Fails);
        confirmed(table)
    };
    let blind_query = |table: &Table| {
        let users: KeyspaceBuilder<u64> = confirmed(table);
        table.state().is_visible = |_| false;
        users
    };
    let unreadable = |nth| from(FLOODER, &format!("GET /usr_{nth}"));
    let traced = |nth: u64| request(&format!("GET /{MISSING}"), &[("x-visit", &nth.to_string())]);
    let no_store: Case = Case { miss: (404, &[("cache-control", "no-store")]), ..DEAD_LINK };
    let deletes = |nth| from(FLOODER, &format!("DELETE /{}", MISSING + nth));
    // Under `by_url`, any POST empties the negative cache.
    let searches =
        |nth: u64| if nth.is_multiple_of(2) { from(FLOODER, "POST /search") } else { get(MISSING) };
    let rare_searches = |nth: u64| {
        if nth.is_multiple_of(200) { from(FLOODER, "POST /search") } else { get(MISSING) }
    };

    let table = advice_table! {
        Advice::TooFewMisses => Case { requests: 49, ..SCAN }, but not Case { requests: 50, ..SCAN };
        Advice::NothingNeeded => FILTERED, but not Case { miss: (403, &[]), ..SCAN };
        Advice::NothingNeeded => CONFIRMED, but not Case { keyspace: |table| table.confirmed(), requests: 70, ..SCAN };
        Advice::Unexplained { declined: 800, .. } => Case { miss: (403, &[]), ..SCAN }, but not SCAN;
        Advice::Unexplained { empty_hits: 800, .. } =>
            Case { layer: Layer::HitRate, nth_request: |nth| from(FLOODER, &format!("GET /{}.json", MISSING + nth)), ..SCAN },
            but not Case { layer: Layer::HitRate, ..SCAN };
        Advice::NegativeCache { .. } => Case { layer: Layer::HitRate, ..DEAD_LINK }, but not DEAD_LINK;
        Advice::Filter { .. } => SCAN, but not DEAD_LINK;
        Advice::MountGuard => Case { layer: Layer::HitRate, ..FILTERED }, but not Case { layer: Layer::HitRate, ..SCAN };
        Advice::MountGuard => Case { layer: Layer::HitRate, ..CONFIRMED }, but not CONFIRMED;
        Advice::Enforce { mode: Mode::Shadow } =>
            Case { keyspace: |_| users().filter(exact_filter()).mode(Mode::Shadow), ..SCAN },
            but not Case { keyspace: |_| users().mode(Mode::Shadow), layer: Layer::HitRate, ..SCAN };
        // In the second case the filter has loaded, and holds keys that were then deleted.
        Advice::Passed { reason: PassReason::NotLoaded } =>
            Case { keyspace: unfinished_scan, ..SCAN }, but not Case { keyspace: slow_scan, ..SCAN };
        Advice::Passed { reason: PassReason::ConfirmFailed } => Case { keyspace: failing_query, ..SCAN }, but not CONFIRMED;
        Advice::Passed { reason: PassReason::ConfirmUntrusted } => Case { keyspace: blind_query, ..SCAN }, but not CONFIRMED;
        // No request misses in either case.
        Advice::Passed { reason: PassReason::KeyUnreadable } =>
            Case { nth_request: unreadable, ..FILTERED },
            but not Case { nth_request: |nth| if nth % 10 == 0 { from(FLOODER, "GET /me") } else { get(1) }, ..FILTERED };
        Advice::Limiting { .. } => LIMITED, but not Case { keyspace: |_| users().misses_per_second(1000), ..SCAN };
        Advice::Passed { reason: PassReason::Undisclosed } =>
            Case { keyspace: |_| users().filter(exact_filter()).misses_per_second(10), lookup: HttpLookup::existence_is_private, ..SCAN },
            but not Case { lookup: HttpLookup::existence_is_private, ..LIMITED };
        Advice::CallerLooksLikeProxy =>
            Case { nth_request: |nth| get(if nth % 4 == 0 { 1 } else { MISSING + nth }), ..LIMITED },
            but not Case { nth_request: |nth| if nth % 4 == 0 { from("198.51.100.1", "GET /1") } else { get(MISSING + nth) }, ..LIMITED };
        Advice::RequestsFail { .. } =>
            Case { nth_request: |nth| get(if nth % 10 == 0 { BROKEN } else { 1 }), ..SCAN },
            but not Case { nth_request: |nth| get(if nth % 50 == 0 { BROKEN } else { 1 }), ..SCAN };
        Advice::WritesMiss => Case { nth_request: deletes, ..FILTERED }, but not SCAN;
        Advice::OneKeyPerCall =>
            Case { keyspace: |table| confirmed(table).max_confirm_keys(1), ..SCAN },
            but not Case { keyspace: |table| confirmed(table).max_confirm_keys(4), ..SCAN };
        Advice::FilterHoldsKeys =>
            Case { keyspace: |_| users().filter(filter_of(MISSING..MISSING + 800)), ..SCAN },
            but not Case { keyspace: |_| users().filter(filter_of(0..STORED).check_one_in(1)), ..SCAN };
        Advice::EntriesSplit { .. } =>
            Case { nth_request: traced, ..DEAD_LINK },
            but not Case { nth_request: traced, lookup: HttpLookup::same_for_all_callers, ..DEAD_LINK };
        Advice::CallerUnknown { .. } =>
            Case { nth_request: with_session, ..DEAD_LINK },
            but not Case { nth_request: with_session, lookup: HttpLookup::ignore_extension::<Session>, ..DEAD_LINK };
        Advice::NotStored { reason: NotStored::Forbidden } =>
            no_store, but not Case { nth_request: SCAN.nth_request, ..no_store };
        Advice::Flushed =>
            Case { layer: Layer::DropIn, nth_request: searches, ..DEAD_LINK },
            but not Case { layer: Layer::DropIn, nth_request: rare_searches, ..DEAD_LINK };
    };
    for (kind, is_kind, appears, nearest) in table {
        let report: Report = appears.report().await;
        assert!(is_kind(report.missing.advice), "{kind} is missing from {report:?}");
        let report: Report = nearest.report().await;
        assert!(!is_kind(report.missing.advice), "{kind} is wrongly in {report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_takes_one_key_at_a_time_absorbs_nothing_and_the_advice_names_the_drop_in() {
    let quick: Case = Case { keyspace: |table| confirmed(table).max_confirm_keys(1), ..SCAN };
    let slow = |table: &Table| {
        table.state().query_time = ms(5);
        confirmed(table).max_confirm_keys(1)
    };
    // Every third request shares the call of the one before it.
    let with_repeats = |nth: u64| get(MISSING + nth * 2 / 3);
    for (case, most_absorbed) in [
        (Case { burst: 1, ..quick }, 0.05),
        (quick, 0.05),
        (Case { keyspace: slow, ..SCAN }, 0.05),
        (Case { keyspace: slow, nth_request: with_repeats, ..SCAN }, 0.35),
    ] {
        let logs: Logs = Logs::capture();
        let report: Report = case.report().await;
        assert!(report.total.rejected > 100, "{:?}", report.total);
        assert_eq!(report.alarm, AlarmState::StorageHit);
        assert!(report.total.absorbed_share < most_absorbed, "{:?}", report.total);
        assert!(report.missing.advice.to_string().contains("use the drop-in"));
        assert_eq!(logs.lines_with("are hitting storage"), 1, "{}", logs.text());
        assert_eq!(logs.lines_with("a flood of missing keys is being"), 0, "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_takes_one_key_at_a_time_raises_no_alarm_for_keys_that_exist() {
    let keyspace = |table: &Table| table.confirmed().max_confirm_keys(1);
    let case: Case = Case { keyspace, nth_request: |nth| get(nth % STORED), ..SCAN };
    assert_eq!(case.report().await.alarm, AlarmState::Quiet);
}
