//! Takes the steps, and knows what each lookup is owed.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::{unconstrained, yield_now};
use tokio::time::{advance, sleep};
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::{Filter, Keyspace, NewKeys, NotStored, plain};

use super::database::{BALLAST, Database, Row, SaidBy, ScanEnd};
use super::{KEYS, Step};
use crate::support::MayExistNow;
use crate::support::app::users;
use crate::support::table::Down;
use crate::support::time::{ms, secs};

/// A row that is never deleted, and that the handler has in memory.
const POPULAR: u64 = BALLAST.start;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// Lookups read a replica that is this far behind.
    Announced(Duration),
    Confirmed,
    ConfirmedWithoutFilter,
    /// With checks, which the calm path needs.
    ConfirmedAndBusy,
}

struct Lookup {
    key: u64,
    /// The key was promised before this began, and has not been deleted since.
    owed: bool,
    answer: BoxFuture<'static, Result<Row, Down>>,
}

pub struct World {
    users: Keyspace<u64>,
    find: BoxCloneService<u64, Row, Down>,
    database: Database,
    replica_lag: Duration,
    promised: BTreeSet<u64>,
    unannounced: Vec<u64>,
    lookups: Vec<Lookup>,
    begun: u64,
    owed_and_found: u64,
    /// Lookups of a new key that waited while a confirm query held the news that it was missing.
    raced: u64,
    is_busy: bool,
    full_paths: Arc<AtomicU64>,
    /// Lookups of the keys under test that took the calm path.
    only_counted: u64,
}

impl World {
    pub async fn new(setup: Setup) -> Self {
        let replica_lag = if let Setup::Announced(lag) = setup { lag } else { secs(0) };
        let database = Database::default();
        let [scanned, queried, confirmed] = [(); 3].map(|()| database.clone());
        let filter = Filter::bloom(move |sink| scanned.clone().scan(sink), NewKeys::Announced);
        let mut filter = filter.rebuild_every(secs(600));
        if setup != Setup::ConfirmedAndBusy {
            filter = filter.check_one_in(0);
        }
        let existing = move |keys| confirmed.clone().existing(keys);
        let users = match setup {
            Setup::Announced(lag) => users().hold_off(lag).filter(filter),
            Setup::Confirmed | Setup::ConfirmedAndBusy => users().confirm(existing).filter(filter),
            Setup::ConfirmedWithoutFilter => users().confirm(existing),
        };
        let users = users.without_miss_limit().start().unwrap();
        let full_paths: Arc<AtomicU64> = Arc::default();
        let counter: Arc<AtomicU64> = full_paths.clone();
        // Only the full path asks who the caller is.
        let count_full_path = move |_: &u64| {
            counter.fetch_add(1, Relaxed);
            None
        };
        let lookup = plain::absent_when(Row::is_err, |_| Err(SaidBy::Guard));
        let lookup = lookup.refuse_with(|| Down).caller_from(count_full_path);
        let storage = service_fn(move |key| match key {
            POPULAR => ready(Ok(Ok(key))).left_future(),
            _ => queried.clone().query(key).right_future(),
        });
        let find = users.protect(lookup).layer(storage).boxed_clone();
        settle().await;
        Self {
            users,
            find,
            database,
            replica_lag,
            promised: (0..KEYS / 2).collect(),
            unannounced: Vec::new(),
            lookups: Vec::new(),
            begun: 0,
            owed_and_found: 0,
            raced: 0,
            is_busy: setup == Setup::ConfirmedAndBusy,
            full_paths,
            only_counted: 0,
        }
    }

    pub async fn take(&mut self, step: Step) {
        let (lookups, queries) = (self.lookups.len(), self.database.tables().open_queries());
        match step {
            Step::Lookup(key) => self.look_up(key),
            Step::Flood => (200..210).for_each(|key| self.look_up(key)),
            Step::Crowd => (0..260).for_each(|_| self.begin(POPULAR)),
            Step::BeginLookup(key) => self.begin(key),
            Step::PollLookup(index) if lookups > 0 => self.poll(index % lookups),
            Step::CancelLookup(index) if lookups > 0 => drop(self.lookups.remove(index % lookups)),
            Step::MoveQuery(index) if queries > 0 => {
                self.database.tables().move_query(index % queries, self.replica_lag);
            }
            Step::FailQuery(index) if queries > 0 => {
                self.database.tables().fail_query(index % queries)
            }
            Step::MoveConfirmation => {
                self.database.tables().move_confirmation();
                sleep(ms(11)).await;
                (0..lookups).rev().for_each(|index| self.poll(index));
            }
            Step::FailConfirmation => self.database.tables().fail_confirmation(),
            Step::CommitSilently(key) => self.commit_silently(key),
            Step::CommitDuringConfirmation => {
                let Some(key) = self.database.tables().about_to_be_denied() else { return };
                self.commit_silently(key);
                self.raced += u64::from(self.database.tables().open_queries() == queries);
            }
            Step::Create(key) => {
                self.database.tables().write(key, true);
                self.announce(key).await;
            }
            Step::Commit(key) => {
                self.database.tables().write(key, true);
                self.unannounced.push(key);
            }
            Step::Announce(index) if !self.unannounced.is_empty() => {
                let key = self.unannounced.remove(index % self.unannounced.len());
                self.announce(key).await;
            }
            Step::CreateAndHangUp(key) => {
                let database = self.database.clone();
                let write = async move {
                    database.tables().write(key, true);
                    yield_now().await;
                    Ok::<_, Down>(key)
                };
                drop(self.users.creating(write, |&key| key));
                settle().await;
                self.promised.insert(key);
            }
            Step::Delete(key) => self.delete(key),
            Step::Invalidate(key) => self.users.invalidate(&key).await.unwrap(),
            Step::Clear => self.users.clear().await.unwrap(),
            Step::AskForScan => {
                drop(self.users.rebuild());
                settle().await;
            }
            Step::EndScan(end, lag) => {
                self.database.tables().end_scan(end, lag);
                settle().await;
            }
            Step::Wait(time) => {
                advance(time).await;
                settle().await;
            }
            _nothing_under_way => {}
        }
    }

    fn look_up(&mut self, key: u64) {
        let (lookups, queries) = (self.lookups.len(), self.database.tables().open_queries());
        self.begin(key);
        if self.database.tables().open_queries() > queries {
            self.serve(queries);
            self.poll(lookups);
        }
    }

    fn commit_silently(&mut self, key: u64) {
        self.database.tables().write(key, true);
        self.promised.insert(key);
        self.begin(key);
    }

    async fn announce(&mut self, key: u64) {
        self.users.created(&key).await.unwrap();
        self.promised.insert(key);
    }

    fn delete(&mut self, key: u64) {
        self.database.tables().write(key, false);
        self.promised.remove(&key);
        self.unannounced.retain(|&other| other != key);
        self.lookups.iter_mut().for_each(|lookup| lookup.owed &= lookup.key != key);
    }

    fn begin(&mut self, key: u64) {
        let answer = unconstrained(self.find.clone().oneshot(key)).boxed();
        self.lookups.push(Lookup { key, owed: self.promised.contains(&key), answer });
        self.begun += 1;
        let full_paths: u64 = self.full_paths.load(Relaxed);
        self.poll(self.lookups.len() - 1);
        self.only_counted += u64::from(key < KEYS && self.full_paths.load(Relaxed) == full_paths);
    }

    fn serve(&self, query: usize) {
        for _read_then_reply in 0..2 {
            self.database.tables().move_query(query, self.replica_lag);
        }
    }

    fn poll(&mut self, index: usize) {
        let Some(answer) = (&mut self.lookups[index].answer).now_or_never() else { return };
        let Lookup { key, owed, .. } = self.lookups.remove(index);
        assert!(!owed || answer != Ok(Err(SaidBy::Guard)), "a guard hid key {key}");
        self.owed_and_found += u64::from(owed && answer == Ok(Ok(key)));
    }

    /// Checks that everything ends and that protection returns. Says how often what happened.
    pub async fn finish(mut self) -> Vec<(&'static str, u64)> {
        // A lookup may wait for several queries in turn.
        for _ in 0..40 {
            self.take(Step::MoveConfirmation).await;
            while self.database.tables().open_queries() > 0 {
                self.database.tables().move_query(0, self.replica_lag);
            }
            (0..self.lookups.len()).rev().for_each(|index| self.poll(index));
        }
        assert!(self.lookups.is_empty(), "a lookup is stuck");
        let report = self.users.report();
        assert_eq!(report.total.calls, self.begun);

        for _the_running_scan_then_a_fresh_one in 0..2 {
            self.take(Step::AskForScan).await;
            self.take(Step::Wait(self.replica_lag)).await;
            self.take(Step::EndScan(ScanEnd::Complete, secs(0))).await;
        }
        assert!(self.users.is_ready());
        if let Some(confirm) = report.confirm {
            let mut events = vec![
                ("owed and found", self.owed_and_found),
                ("rejected", report.total.rejected),
                ("negative hits", report.total.negative_hits),
                ("cancelled", report.total.cancelled),
                ("raced with a confirm query", self.raced),
                ("learned", confirm.learned),
                ("failed confirm queries", confirm.failures),
            ];
            if self.is_busy {
                events.push(("only counted", self.only_counted));
            }
            return events;
        }
        assert!(self.promised.iter().all(|key| self.users.may_exist_now(key)));

        let (total, filter) = (report.total, report.filter.unwrap());
        let voided = report.negative_cache.not_stored.get(&NotStored::Invalidated);
        vec![
            ("owed and found", self.owed_and_found),
            ("rejected", total.rejected),
            ("negative hits", total.negative_hits),
            ("coalesced", total.coalesced),
            ("cancelled", total.cancelled),
            ("voided in flight", voided.copied().unwrap_or(0)),
            ("scans", filter.rebuilds),
            ("failed scans", filter.failed_rebuilds),
        ]
    }
}

/// Paused time moves on only when no task, blocking or not, has anything left to do.
async fn settle() {
    sleep(ms(1)).await;
}
