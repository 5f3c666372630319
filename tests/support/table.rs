//! A table in memory, which follows tokio's clock.
//!
//! It runs three kinds of statement, and records each one:
//!
//! | Statement | Run by | Entry point |
//! |---|---|---|
//! | A *lookup* of one key | The handler | [`Table::get`], or the table as a `Service` |
//! | A *query* for many keys | The keyspace's `confirm` | [`Table::existing`] |
//! | A *scan* of all keys | The filter | [`Table::source`] |
//!
//! A test changes how they behave, and reads the record, through [`Table::state`]. `app.rs` puts
//! the layers in front of a table, and `site.rs` serves one over HTTP.
//!
//! ```text
//! let table = Table::with(1..=100_u64);
//! let app = table.filtered();
//! table.state().query_fault = Some(Fault::Fails);
//! assert!(!app.finds(404).await);
//! assert_eq!(table.lookups(), 1);
//! ```

use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tower::Service;
use tower_miss_guard::{DecodeKey, KeySink, Source, note_cache_hit};

pub trait TableKey: DecodeKey + Ord + Clone {}

impl<K: DecodeKey + Ord + Clone> TableKey for K {}

/// The error of every statement that fails.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("connection reset")]
pub struct Down;

/// What a lookup returns. A row is only its key.
pub type Row<K = u64> = Result<Option<K>, Down>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    Lookup,
    Query,
    Scan,
}

/// How a statement goes wrong, once it has taken its time.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Fails,
    Panics,
    /// Never ends, even if the fault is cleared. For a wait that ends, see [`Table::lock`].
    Hangs,
    /// Ends with no error and no further row, as a read of a half-restored table would.
    EndsEarly,
}

impl Fault {
    /// Returns `Ok` only for `EndsEarly`.
    async fn strike(self) -> Result<(), Down> {
        match self {
            Self::Fails => Err(Down),
            Self::Panics => panic!("a bug in the driver"),
            Self::Hangs => pending().await,
            Self::EndsEarly => Ok(()),
        }
    }
}

/// The rows, how statements behave, and the record of those that have begun.
///
/// A statement reads its rows first and then takes its time, so its answer can be out of date.
pub struct State<K> {
    pub rows: BTreeSet<K>,
    /// The rows that queries and scans can see, as under row-level security. Lookups see them all.
    pub is_visible: fn(&K) -> bool,

    pub lookup_time: Duration,
    /// Lookups take their time first, and so see a row that is committed meanwhile.
    pub lookups_read_last: bool,
    pub lookup_fault: Option<Fault>,
    /// Each of these spoils one lookup, in order.
    pub next_lookup_faults: VecDeque<Fault>,
    /// A lookup of such a key fails.
    pub is_broken: fn(&K) -> bool,
    /// A lookup of such a key calls `note_cache_hit`.
    pub is_cached: fn(&K) -> bool,
    /// The key of each lookup.
    pub lookups: Vec<K>,

    pub query_time: Duration,
    pub query_fault: Option<Fault>,
    /// A query fails if it has such a key.
    pub is_refused: fn(&K) -> bool,
    /// The most rows that a query returns.
    pub row_cap: usize,
    /// The keys of each query.
    pub batches: Vec<Vec<K>>,
    pub query_starts: Vec<Instant>,

    /// A scan spends this, waits for a lock and meets its fault after half of its keys.
    pub scan_time: Duration,
    pub scan_fault: Option<Fault>,
    /// What scans read in place of the rows.
    pub replica: Option<BTreeSet<K>>,
    pub scan_starts: Vec<Instant>,

    locked: Vec<Statement>,
}

/// Clones share their state.
#[derive(Clone)]
pub struct Table<K = u64> {
    state: Arc<Mutex<State<K>>>,
    unlocked: Arc<Notify>,
}

impl<K: TableKey> Default for Table<K> {
    fn default() -> Self {
        Self::with([])
    }
}

impl<K> Table<K> {
    /// Do not keep this across an `await`, or call another method while holding it.
    pub fn state(&self) -> MutexGuard<'_, State<K>> {
        self.state.lock().unwrap()
    }
}

impl<K: TableKey> Table<K> {
    /// A table whose statements take no time and never fail.
    pub fn with(rows: impl IntoIterator<Item = K>) -> Self {
        let state: State<K> = State {
            rows: rows.into_iter().collect(),
            is_visible: |_| true,
            lookup_time: Duration::ZERO,
            lookups_read_last: false,
            lookup_fault: None,
            next_lookup_faults: VecDeque::new(),
            is_broken: |_| false,
            is_cached: |_| false,
            lookups: Vec::new(),
            query_time: Duration::ZERO,
            query_fault: None,
            is_refused: |_| false,
            row_cap: usize::MAX,
            batches: Vec::new(),
            query_starts: Vec::new(),
            scan_time: Duration::ZERO,
            scan_fault: None,
            replica: None,
            scan_starts: Vec::new(),
            locked: Vec::new(),
        };
        Self { state: Arc::new(Mutex::new(state)), unlocked: Arc::default() }
    }

    pub fn with_lookup_time(self, time: Duration) -> Self {
        self.state().lookup_time = time;
        self
    }

    pub fn insert(&self, key: K) {
        self.state().rows.insert(key);
    }

    /// The row appears after `lag`, as it does on a replica.
    pub fn insert_lagging(&self, key: K, lag: Duration) {
        let table: Self = self.clone();
        let lagged = sleep(lag);
        tokio::spawn(async move {
            lagged.await;
            table.insert(key);
        });
    }

    /// Returns whether there was such a row.
    pub fn delete(&self, key: K) -> bool {
        self.state().rows.remove(&key)
    }

    /// From now on, scans read the rows as they are now.
    pub fn freeze_replica(&self) {
        let mut state: MutexGuard<'_, State<K>> = self.state();
        state.replica = Some(state.rows.clone());
    }

    pub fn spoil_next_lookup(&self, fault: Fault) {
        self.state().next_lookup_faults.push_back(fault);
    }

    /// No statement ends until the result is dropped.
    pub fn lock(&self) -> [Lock<K>; 3] {
        [Statement::Lookup, Statement::Query, Statement::Scan].map(|kind| self.lock_only(kind))
    }

    /// No statement of this kind ends until the result is dropped.
    pub fn lock_only(&self, statement: Statement) -> Lock<K> {
        self.state().locked.push(statement);
        Lock { table: self.clone(), statement }
    }

    pub fn lookups(&self) -> usize {
        self.state().lookups.len()
    }

    pub fn queries(&self) -> usize {
        self.state().batches.len()
    }

    pub fn batch_sizes(&self) -> Vec<usize> {
        self.state().batches.iter().map(Vec::len).collect()
    }

    pub fn most_queries_in_a_second(&self) -> usize {
        let starts: &[Instant] = &self.state().query_starts;
        let mut most: usize = 0;
        for (first, &start) in starts.iter().enumerate() {
            let end: usize = starts.partition_point(|&at| at < start + Duration::from_secs(1));
            most = most.max(end - first);
        }
        most
    }

    pub fn scans(&self) -> usize {
        self.state().scan_starts.len()
    }

    /// A lookup. It is recorded when this is called, whether or not its future is polled.
    pub fn get(&self, key: K) -> BoxFuture<'static, Row<K>> {
        let table: Self = self.clone();
        let mut state: MutexGuard<'_, State<K>> = self.state();
        state.lookups.push(key.clone());
        let mut fault: Option<Fault> = state.next_lookup_faults.pop_front().or(state.lookup_fault);
        if (state.is_broken)(&key) {
            fault = Some(Fault::Fails);
        }
        let is_cached: bool = (state.is_cached)(&key);
        let time: Duration = state.lookup_time;
        let reads_last: bool = state.lookups_read_last;
        let mut exists: bool = state.rows.contains(&key);

        Box::pin(async move {
            if is_cached {
                note_cache_hit();
            }
            table.wait(Statement::Lookup, time).await;
            if let Some(fault) = fault {
                fault.strike().await?;
                return Ok(None);
            }
            if reads_last {
                exists = table.state().rows.contains(&key);
            }
            Ok(exists.then_some(key))
        })
    }

    /// A query: those of `keys` that exist.
    pub async fn existing(self, mut keys: Vec<K>) -> Result<Vec<K>, Down> {
        let time: Duration;
        let mut fault: Option<Fault>;
        {
            let mut state: MutexGuard<'_, State<K>> = self.state();
            state.batches.push(keys.clone());
            state.query_starts.push(Instant::now());
            time = state.query_time;
            fault = state.query_fault;
            if keys.iter().any(state.is_refused) {
                fault.get_or_insert(Fault::Fails);
            }
            keys.retain(|key| state.rows.contains(key) && (state.is_visible)(key));
            keys.truncate(state.row_cap);
        }
        self.wait(Statement::Query, time).await;
        if let Some(fault) = fault {
            fault.strike().await?;
            return Ok(Vec::new());
        }
        Ok(keys)
    }

    /// The keys that a scan would read now.
    pub fn visible_keys(&self) -> Vec<K> {
        let state: MutexGuard<'_, State<K>> = self.state();
        let rows: &BTreeSet<K> = state.replica.as_ref().unwrap_or(&state.rows);
        rows.iter().filter(|key| (state.is_visible)(key)).cloned().collect()
    }

    /// A source that scans this table each time that its filter is built.
    pub fn source(&self) -> Source<K> {
        let table: Self = self.clone();
        Source::scan(move |sink| table.clone().scan(sink))
    }

    async fn scan(self, mut sink: KeySink<K>) -> Result<(), Down> {
        let keys: Vec<K> = self.visible_keys();
        let time: Duration = self.state().scan_time;
        let fault: Option<Fault> = self.state().scan_fault;
        self.state().scan_starts.push(Instant::now());

        let (first_half, second_half) = keys.split_at(keys.len() / 2);
        for key in first_half {
            sink.push(key).await;
        }
        self.wait(Statement::Scan, time).await;
        if let Some(fault) = fault {
            return fault.strike().await;
        }
        for key in second_half {
            sink.push(key).await;
        }
        Ok(())
    }

    /// With no time to take and no lock, this ends at its first poll and needs no runtime.
    async fn wait(&self, statement: Statement, time: Duration) {
        if !time.is_zero() {
            sleep(time).await;
        }
        loop {
            let unlocked = self.unlocked.notified();
            if !self.state().locked.contains(&statement) {
                return;
            }
            unlocked.await;
        }
    }
}

/// The handler, as a plain service.
impl<K: TableKey> Service<K> for Table<K> {
    type Response = Option<K>;
    type Error = Down;
    type Future = BoxFuture<'static, Row<K>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Down>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: K) -> Self::Future {
        self.get(key)
    }
}

/// Holds up one kind of statement for as long as it lives.
#[must_use = "dropping it unlocks the table"]
pub struct Lock<K> {
    table: Table<K>,
    statement: Statement,
}

impl<K> Drop for Lock<K> {
    fn drop(&mut self) {
        let locked: &mut Vec<Statement> = &mut self.table.state().locked;
        if let Some(place) = locked.iter().position(|&kind| kind == self.statement) {
            locked.remove(place);
        }
        self.table.unlocked.notify_waiters();
    }
}
