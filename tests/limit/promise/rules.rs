//! The promises, judged only by what clients and the handler saw. Each returns the calls that break it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::StatusCode;

use super::case::Case;
use crate::support::time::{ms, secs};
use crate::support::traffic::{Entry, FRESH, Log, MISSING, POPULAR};

const LONGEST_HOLD: Duration = ms(250);
/// Before a table's request comes to the limit, it can wait this long for the confirm query.
const LONGEST_CONFIRM_WAIT: Duration = secs(2);
const STAYS_ARMED: Duration = secs(10);
/// A caller mostly misses once its misses outnumber its finds by this many.
const MOSTLY_MISSES: u32 = 4;

fn longest_hold(case: &Case) -> Duration {
    if case.guard.confirms() { LONGEST_CONFIRM_WAIT + LONGEST_HOLD } else { LONGEST_HOLD }
}

fn is_held_long(case: &Case, entry: &Entry) -> bool {
    entry.is_refused() || entry.held() > longest_hold(case)
}

fn is_miss(case: &Case, entry: &Entry) -> bool {
    match entry.status {
        None | Some(StatusCode::TOO_MANY_REQUESTS) => false,
        // So is a failure for a key that the filter lacks.
        Some(status) if status.is_server_error() => {
            case.guard.confirms() && entry.call.key >= FRESH && !entry.is_refused()
        }
        Some(status) => status.is_client_error(),
    }
}

pub fn hidden_records(log: &Log) -> Vec<Entry> {
    log.only(|entry| entry.call.key < MISSING && entry.status == Some(StatusCode::NOT_FOUND)).0
}

/// The popular keys were all found before the traffic began.
pub fn held_known_keys(log: &Log) -> Vec<Entry> {
    let is_held = |entry: &Entry| entry.is_refused() || !entry.held().is_zero();
    log.only(|entry| {
        POPULAR.contains(&entry.call.key) && entry.call.peer.is_some() && is_held(entry)
    })
    .0
}

/// A caller has been finding its records if it has found a key that nobody had asked for, and its
/// misses since any moment do not outnumber such finds by four.
pub fn harmed_finders(case: &Case, log: &Log) -> Vec<Entry> {
    let mut by_caller: HashMap<Option<Ipv4Addr>, Vec<&Entry>> = HashMap::new();
    for entry in &log.0 {
        by_caller.entry(entry.call.peer).or_default().push(entry);
    }
    let mut harmed: Vec<Entry> = Vec::new();
    for entries in by_caller.values() {
        let periods = finding_periods(case, entries);
        for &entry in entries.iter().filter(|entry| is_held_long(case, entry)) {
            // Its caller is judged anew as answers come, so it must be a finder throughout.
            let until: Duration = entry.sent + entry.held();
            if periods.iter().any(|&(start, end)| start < entry.sent && until < end) {
                harmed.push(entry.clone());
            }
        }
    }
    harmed.sort_by_key(|entry| entry.sent);
    harmed
}

/// When each period began and ended in which one caller had been finding its records.
fn finding_periods(case: &Case, entries: &[&Entry]) -> Vec<(Duration, Duration)> {
    let mut periods: Vec<(Duration, Duration)> = Vec::new();
    let mut finding_since: Option<Duration> = None;
    let mut excess_misses: u32 = 0;
    for entry in entries {
        if is_miss(case, entry) {
            excess_misses += 1;
            if excess_misses >= MOSTLY_MISSES
                && let Some(start) = finding_since.take()
            {
                periods.push((start, entry.ended));
            }
        } else if entry.call.key >= FRESH && entry.status == Some(StatusCode::OK) {
            excess_misses = excess_misses.saturating_sub(1);
            if excess_misses < MOSTLY_MISSES {
                finding_since.get_or_insert(entry.ended);
            }
        }
    }
    if let Some(start) = finding_since {
        periods.push((start, Duration::MAX));
    }
    periods
}

/// The times at which misses may have taken a second in the last second. The limit may smooth that
/// sum, so this one looks back for two.
fn busy_times(case: &Case, log: &Log) -> Vec<Duration> {
    // When each miss ended, and the time that all took up to it.
    let mut totals: Vec<(Duration, Duration)> = vec![(secs(0), secs(0))];
    let mut slowest_miss: Duration = Duration::ZERO;
    let mut busy: Vec<Duration> = Vec::new();
    for entry in log.0.iter().filter(|entry| is_miss(case, entry)) {
        // A rejection counts at the usual time of a miss, which is at most that of the slowest.
        let time: Duration = entry.reached_handler.map_or(slowest_miss, |at| entry.ended - at);
        slowest_miss = slowest_miss.max(time);
        let total: Duration = totals[totals.len() - 1].1 + time;
        totals.push((entry.ended, total));
        let older: usize = totals.partition_point(|&(ended, _)| ended + secs(2) < entry.ended);
        if total - totals[older.saturating_sub(1)].1 >= secs(1) {
            busy.push(entry.ended);
        }
    }
    busy
}

/// Costly misses arm the limit for 10 s, and so does each wait while it is armed.
pub fn held_for_nothing(case: &Case, log: &Log) -> Vec<Entry> {
    let mut busy = busy_times(case, log).into_iter().peekable();
    let mut waits: Vec<Entry> = log.only(|entry| entry.is_refused() || !entry.held().is_zero()).0;
    waits.sort_by_key(|entry| entry.sent);
    let mut armed_until: Option<Duration> = None;
    let mut needless: Vec<Entry> = Vec::new();
    for entry in waits {
        let judged: Duration = entry.sent + longest_hold(case);
        while let Some(time) = busy.next_if(|&time| time <= judged) {
            armed_until = armed_until.max(Some(time + STAYS_ARMED));
        }
        if Some(entry.sent) <= armed_until {
            armed_until = armed_until.max(Some(entry.sent + entry.held() + STAYS_ARMED));
        } else if is_held_long(case, &entry) {
            needless.push(entry);
        }
    }
    needless
}
