//! One row: a guarded service and a bare one, which get the same requests in turn.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tower_miss_guard::NewKeys;
use tower_miss_guard::report::{Counts, Report};
use uuid::Uuid;

use crate::keys::{self, BenchKey, DELETED, FLOODED, UNKNOWN};
use crate::rows::{Case, Interface, KeyType, RowName};
use crate::target::{Guard, Target, runtime};
use crate::{direct, grpc, http1};

pub const HEADING: &str = "\
| Interface | Key | Case | Rate, as a share of the bare rate | Quartiles | CPU a request, in ns | Bare, in ns | Miss limit |
|---|---|---|---|---|---|---|---|";

/// Untimed requests before each round. A row rests while the others run, so without these it would
/// be timed with cold caches, and on the first 256 reads of a second, which a calm table treats apart.
const WARM_UP_REQUESTS: usize = 320;
/// A keyspace stays in its flood state for 10 s after a burst.
const BETWEEN_BURSTS: Duration = Duration::from_secs(3);
const WAVES_IN_BURST: usize = 3;
/// A prime, so that stepping by it visits a range's ids in a scattered order.
const STRIDE: u64 = 1_000_003;

/// Ids from a range, each once before any repeats.
struct Ids {
    range: Range<u64>,
    offset: u64,
}

impl Ids {
    fn new(range: Range<u64>) -> Self {
        Self { range, offset: 0 }
    }

    fn take(&mut self, count: usize) -> Vec<u64> {
        let mut ids: Vec<u64> = Vec::with_capacity(count);
        for _ in 0..count {
            self.offset = (self.offset + STRIDE) % (self.range.end - self.range.start);
            ids.push(self.range.start + self.offset);
        }
        ids
    }
}

/// The nanoseconds of CPU that each side took for a request.
#[derive(Clone, Copy)]
struct Round {
    guarded: f64,
    bare: f64,
}

impl Round {
    fn ratio(&self) -> f64 {
        self.bare / self.guarded
    }
}

pub struct Row {
    name: RowName,
    guarded: Box<dyn Target>,
    bare: Box<dyn Target>,
    /// Gives `None` if the row has no keyspace.
    report: Box<dyn Fn() -> Option<Report>>,
    ids: Ids,
    flood_ids: Ids,
    last_burst: Option<Instant>,
    rounds: Vec<Round>,
    armed_rounds: usize,
}

impl Row {
    pub fn start(name: RowName, keys: u64) -> Self {
        let mut row: Self = match name.key_type {
            KeyType::Integer => Self::new::<u64>(name, keys),
            KeyType::Text => Self::new::<String>(name, keys),
            KeyType::Uuid => Self::new::<Uuid>(name, keys),
        };
        // Enough to store the "not found" of every deleted key.
        row.send(DELETED.count());
        row
    }

    fn new<K: BenchKey>(name: RowName, keys: u64) -> Self {
        let server: Runtime = runtime();
        let guard: Guard<K> = server.block_on(async { guard(name, keys) });
        let ids: Range<u64> = match name.case {
            Case::Confirm | Case::Rejection | Case::NewMiss => UNKNOWN,
            Case::Replay => DELETED,
            Case::Calm | Case::Flood | Case::Announced | Case::Empty | Case::Bare => 0..keys,
        };
        Self {
            name,
            guarded: target(name, server, guard.clone()),
            bare: target::<K>(name, runtime(), Guard::None),
            report: Box::new(move || match &guard {
                Guard::Table(users) => Some(users.report()),
                Guard::DropIn(urls) => Some(urls.report()),
                Guard::EmptyLayer | Guard::None => None,
            }),
            ids: Ids::new(ids),
            flood_ids: Ids::new(FLOODED),
            last_burst: None,
            rounds: Vec::new(),
            armed_rounds: 0,
        }
    }

    pub fn run_round(&mut self) {
        if self.name.case == Case::Flood {
            self.keep_flooding();
        }
        let before: Option<Report> = (self.report)();
        self.send(WARM_UP_REQUESTS);
        let round: Round = self.send(requests_in_round(self.name));
        self.rounds.push(round);
        if let Some(before) = before
            && let Some(after) = (self.report)()
        {
            self.assert_answered_as_named(&before.total, &after.total);
            self.armed_rounds += usize::from(after.limit.armed);
        }
    }

    fn keep_flooding(&mut self) {
        if self.last_burst.is_some_and(|last| last.elapsed() < BETWEEN_BURSTS) {
            return;
        }
        for _ in 0..WAVES_IN_BURST {
            self.guarded.flood(&self.flood_ids.take(wave_size(self.name)));
        }
        self.last_burst = Some(Instant::now());
    }

    /// Sends each side at least this many requests.
    fn send(&mut self, requests: usize) -> Round {
        let size: usize = wave_size(self.name);
        let waves: usize = requests.div_ceil(size);
        let mut guarded: Duration = Duration::ZERO;
        let mut bare: Duration = Duration::ZERO;
        for _ in 0..waves {
            let ids: Vec<u64> = self.ids.take(size);
            guarded += self.guarded.serve(&ids);
            bare += self.bare.serve(&ids);
        }
        let each = |took: Duration| took.as_secs_f64() * 1e9 / (waves * size) as f64;
        Round { guarded: each(guarded), bare: each(bare) }
    }

    /// The handler gives the same answers as the guard, so only the counts show who answered.
    fn assert_answered_as_named(&self, before: &Counts, after: &Counts) {
        let count = |counts: &Counts| match self.name.case {
            Case::Confirm | Case::Rejection => counts.rejected,
            Case::Replay => counts.negative_hits,
            Case::NewMiss => counts.empty_hits,
            _ => counts.storage_hits,
        };
        assert!(
            count(after) - count(before) >= requests_in_round(self.name) as u64,
            "{}: answered otherwise, from {before:?} to {after:?}",
            self.name
        );
    }

    pub fn summary(mut self) -> String {
        self.rounds.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        let quartile = |quarters: usize| self.rounds[self.rounds.len() * quarters / 4];
        let median: Round = quartile(2);
        let is_armed: bool = self.armed_rounds * 2 > self.rounds.len();
        format!(
            "| {} | {:.3} | {:.3}–{:.3} | {:.0} | {:.0} | {} |",
            self.name,
            median.ratio(),
            quartile(1).ratio(),
            quartile(3).ratio(),
            median.guarded,
            median.bare,
            if is_armed { "armed" } else { "" },
        )
    }
}

fn has_socket(name: RowName) -> bool {
    !matches!(name.interface, Interface::Plain | Interface::Find)
}

fn wave_size(name: RowName) -> usize {
    // Each call of the confirm query answers one wave, so a small wave would pay for a whole call.
    if has_socket(name) && name.case != Case::Confirm { 32 } else { 200 }
}

fn requests_in_round(name: RowName) -> usize {
    match name.case {
        // Each wave waits 10 ms for the query.
        Case::Confirm => 1000,
        _ if has_socket(name) => 1600,
        _ => 16_000,
    }
}

fn guard<K: BenchKey>(name: RowName, keys: u64) -> Guard<K> {
    match name.case {
        Case::Empty => Guard::EmptyLayer,
        Case::Bare => Guard::None,
        _ if name.interface == Interface::DropIn => Guard::DropIn(keys::urls()),
        Case::Calm | Case::Flood | Case::Confirm => Guard::Table(keys::confirmed(keys)),
        _ => Guard::Table(keys::announced(keys::filter(keys, NewKeys::Announced))),
    }
}

fn target<K: BenchKey>(name: RowName, server: Runtime, guard: Guard<K>) -> Box<dyn Target> {
    match name.interface {
        Interface::Axum | Interface::DropIn => http1::axum(server, guard, wave_size(name)),
        Interface::Hyper => http1::hyper(server, guard, wave_size(name)),
        Interface::Tonic => grpc::tonic(server, guard),
        Interface::Plain => direct::plain(server, guard, name.case),
        Interface::Find => direct::find(server, guard, name.case),
    }
}
