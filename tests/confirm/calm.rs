//! A busy table with few misses only counts most reads, and notices a flood at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use futures::FutureExt;
use http::{Extensions, HeaderMap, StatusCode};
use tokio::time::sleep;
use tower_miss_guard::axum::RouteGuard;
use tower_miss_guard::report::Counts;
use tower_miss_guard::{Keyspace, Mode, PassReason};

use crate::crowd::{MISSING, ask};
use crate::support::site::Site;
use crate::support::table::Table;
use crate::support::time::{ms, secs};

struct Busy {
    site: Site,
    table: Table<u64>,
    users: Keyspace<u64>,
    /// Only the full path asks who the caller is.
    callers_read: Arc<AtomicUsize>,
}

impl Busy {
    fn new() -> Self {
        let table: Table<u64> = Table::with(1..=1000);
        let users: Keyspace<u64> = table.checked().users;
        let callers_read: Arc<AtomicUsize> = Arc::default();
        let counter: Arc<AtomicUsize> = callers_read.clone();
        let count = move |_: &HeaderMap, _: &Extensions| {
            counter.fetch_add(1, Relaxed);
            None
        };
        let counted =
            |guard: RouteGuard<u64>| guard.adjust(|lookup| lookup.caller_from(count.clone()));
        let public: RouteGuard<u64> = counted(users.path("id").existence_is_public());
        let forbidden = axum::routing::get(async || StatusCode::FORBIDDEN);
        let router: Router = Router::new()
            .route("/users/{id}", public.guard(table.handlers()))
            .route("/files/{id}", public.guard(forbidden))
            .route(
                "/private/{id}",
                counted(users.path("id").existence_is_private()).guard(table.show()),
            );
        Self { site: Site(router), table, users, callers_read }
    }

    /// Of 1,000 requests in turn, how many take the full path.
    async fn full_paths(&self, line: &str) -> usize {
        let before: usize = self.callers_read.load(Relaxed);
        for _ in 0..1000 {
            assert!(ask(&self.site, 1, line).await.status < 300);
        }
        self.callers_read.load(Relaxed) - before
    }

    /// Ten reads each millisecond, of which `missing` are under `prefix` and for a missing id.
    async fn read_for(&self, millis: u64, missing: u64, prefix: &str) {
        for _ in 0..millis {
            for nth in 0..10 {
                let line: String = if nth < missing {
                    format!("GET {prefix}/{}", fastrand::u64(MISSING..))
                } else {
                    format!("GET /users/{}", fastrand::u64(1..=1000))
                };
                tokio::spawn(ask(&self.site, nth, &line));
            }
            sleep(ms(1)).await;
        }
    }

    fn missing_lookups(&self) -> usize {
        self.table.state().lookups.iter().filter(|&&id| id >= MISSING).count()
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_256_reads_of_a_second_and_one_in_64_of_the_rest_take_the_full_path() {
    let busy: Busy = Busy::new();
    assert_eq!(busy.full_paths("GET /users/1").await, 256 + 12);
    assert_eq!(busy.full_paths("GET /users/1").await, 16);
    sleep(ms(1001)).await;
    assert_eq!(busy.full_paths("GET /users/1").await, 256 + 11);
}

#[tokio::test(start_paused = true)]
async fn writes_private_reads_and_shadow_mode_always_take_the_full_path() {
    let busy: Busy = Busy::new();
    busy.full_paths("GET /users/1").await;
    assert!(busy.full_paths("PUT /users/1").await >= 1000);
    assert!(busy.full_paths("GET /private/1").await >= 1000);
    busy.users.set_mode(Mode::Shadow);
    assert_eq!(busy.full_paths("GET /users/1").await, 1000);
}

#[tokio::test(start_paused = true)]
async fn counts_are_exact_on_the_calm_path() {
    let busy: Busy = Busy::new();
    busy.table.state().is_cached = |&id| id == 2;
    busy.table.state().is_broken = |&id| id == 3;
    busy.full_paths("GET /users/1").await;
    for (line, times) in
        [("GET /users/2", 500), ("GET /users/3", 300), ("GET /users/x", 2), ("GET /users/5000", 7)]
    {
        for _ in 0..times {
            ask(&busy.site, 1, line).await;
        }
    }
    busy.table.state().lookup_time = secs(1);
    for _ in 0..100 {
        assert!(ask(&busy.site, 1, "GET /users/4").now_or_never().is_none());
    }
    assert!(busy.callers_read.load(Relaxed) < 300, "the calm has held");
    let Counts { calls, storage_hits, cache_hits, errors, other, empty_hits, cancelled, .. } =
        busy.users.report().total;
    assert_eq!(
        [calls, storage_hits, cache_hits, errors, other, empty_hits, cancelled],
        [1909, 1000, 500, 300, 2, 7, 100]
    );
}

#[tokio::test(start_paused = true)]
async fn find_takes_the_calm_path_too_and_counts_exactly() {
    let table: Table<u64> = Table::with(1..=1000);
    let users: Keyspace<u64> = table.checked().users;
    for id in (1..=1000).chain(MISSING..MISSING + 5) {
        assert_eq!(users.find(&id, || table.get(id)).await, Ok((id < MISSING).then_some(id)));
    }
    let report = users.report();
    assert_eq!(
        (report.total.calls, report.total.storage_hits, report.total.empty_hits),
        (1005, 1000, 5)
    );
    assert!(report.missing.top.len() <= 1, "the missing keys were not looked at");
    assert_eq!(report.confirm.unwrap().checked, 5);
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_begins_in_a_calm_is_absorbed_within_100_ms_and_the_calm_returns() {
    for missing_in_ten in [1, 5, 10] {
        let busy: Busy = Busy::new();
        busy.table.state().lookup_time = ms(2);
        busy.read_for(300, 0, "").await;
        assert!(busy.callers_read.load(Relaxed) < 400, "it is calm");
        busy.read_for(100, missing_in_ten, "/users").await;
        let at_first: usize = busy.missing_lookups();
        busy.read_for(500, missing_in_ten, "/users").await;
        assert!(at_first <= 50, "{at_first} misses reached storage");
        assert!(busy.missing_lookups() - at_first <= 6, "only checks reach it after that");

        busy.table.state().lookup_time = ms(0);
        sleep(secs(9)).await;
        assert_eq!(busy.full_paths("GET /users/1").await, 1000);
        sleep(secs(2)).await;
        assert!(busy.full_paths("GET /users/1").await < 300);
    }
}

#[tokio::test(start_paused = true)]
async fn the_calm_does_not_hide_that_no_key_can_be_read() {
    let users: Keyspace<u64> = Table::with([1]).checked().users;
    let guard: RouteGuard<u64> = users.path("id").existence_is_public();
    let site: Site = Site(
        Router::new().route("/users/{id}", guard.guard(axum::routing::get(async || "a user"))),
    );
    for _ in 0..2000 {
        ask(&site, 1, "GET /users/usr_1").await;
    }
    assert_eq!(users.report().confirm.unwrap().passed[&PassReason::KeyUnreadable], 2000);
}

#[tokio::test(start_paused = true)]
async fn a_flood_whose_misses_are_answered_403_ends_the_calm_too() {
    let busy: Busy = Busy::new();
    busy.read_for(100, 0, "").await;
    busy.read_for(100, 1, "/files").await;
    sleep(ms(100)).await;
    assert!(busy.users.report().total.rejected >= 75, "{:?}", busy.users.report().total);
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_begins_while_storage_is_locked_is_held() {
    let busy: Busy = Busy::new();
    busy.read_for(300, 0, "").await;
    let _lock = busy.table.lock();
    busy.read_for(400, 10, "/users").await;
    assert!(busy.missing_lookups() <= 256 + 64 + 10, "{} of 4,000", busy.missing_lookups());
}

#[tokio::test(start_paused = true)]
async fn a_query_that_sees_one_tenant_hides_no_row_of_another_on_a_busy_table() {
    let table: Table<u64> = Table::with(1..=20_000);
    table.state().is_visible = |&id| id % 97 != 0;
    let app = table.checked();
    for first in (1..20_000).step_by(100) {
        assert_eq!(app.flood(10, first..first + 100).await, 100);
        sleep(ms(20)).await;
    }
    assert!(app.confirm_health().disagreements > 0, "the reads on the full path still test it");
}
