//! The places of the limit, and the queue for them. Each method is told the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::channel::oneshot;

use super::concurrency::{Concurrency, Probe};
use super::scores::{FIRST_DEBTORS, RANKS, Rank};
use crate::clock::Moment;

const MAX_WAITERS: usize = 16_384;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A limit that is not armed is only a precaution, so it gives way. Debtors must wait for
/// longer, since a flood that begins while storage stalls has had no answer that could arm it.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(2);
/// A place is given back after this long, so that long polls block nothing.
const LEASE: Duration = Duration::from_secs(1);
/// A request that runs for longer than this is taken for a long poll, and not for load.
const LOAD_LASTS: Duration = Duration::from_secs(10);

/// The time, and whether the limit is armed at that time.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) time: Moment,
    pub(super) is_armed: bool,
}

/// How a request that held a place ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Found,
    Missing,
    /// Turned away before storage was asked, as by a 400 or 401.
    Declined,
    Failed,
    Abandoned,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    running: Running,
    probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(Rank, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Running {
    since: Moment,
    number: u64,
}

/// Dropping it refuses the request.
struct Waiter {
    since: Moment,
    reply: oneshot::Sender<Place>,
}

struct Lease {
    probe: Option<Probe>,
    is_abandoned: bool,
}

/// What `misses_per_second` still allows. It saves up one second's worth.
struct Allowance {
    per_second: f64,
    left: f64,
    as_of: Moment,
}

pub(super) struct Places {
    concurrency: Concurrency,
    /// By the time at which each ends.
    leases: BTreeMap<(Moment, u64), Lease>,
    /// What storage has in hand: requests that took a place, and those that skipped a queue.
    load: BTreeSet<Running>,
    queue: BTreeMap<Turn, Waiter>,
    allowance: Option<Allowance>,
    usual_latency: Duration,
    next_number: u64,
}

impl Places {
    pub(super) fn new(misses_per_second: Option<f64>) -> Self {
        Self {
            concurrency: Concurrency::new(),
            leases: BTreeMap::new(),
            load: BTreeSet::new(),
            queue: BTreeMap::new(),
            allowance: misses_per_second.map(|per_second| Allowance {
                per_second,
                left: 0.0,
                as_of: Moment(0),
            }),
            usual_latency: Duration::from_millis(50),
            next_number: 0,
        }
    }

    pub(super) fn total(&self) -> usize {
        self.concurrency.places()
    }

    fn taken(&self) -> usize {
        self.leases.len()
    }

    /// Leaves out the leases that have ended, which only the next request clears away.
    pub(super) fn taken_at(&self, now: Moment) -> usize {
        self.leases.range((now, u64::MAX)..).count()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// A place, if one is free and nobody waits for it.
    pub(super) fn try_take(&mut self, now: Now) -> Option<Place> {
        self.concurrency.relax(now.time);
        self.serve(now);
        self.has_room(now.time).then(|| self.take(now.time))
    }

    /// The receiver is cancelled if the request is refused.
    pub(super) fn wait(&mut self, rank: Rank, now: Now) -> (Turn, oneshot::Receiver<Place>) {
        let (turn, (reply, place)) = (Turn(rank, self.number()), oneshot::channel());
        self.queue.insert(turn, Waiter { since: now.time, reply });
        if self.queue.len() > MAX_WAITERS {
            self.queue.pop_last();
        }
        (turn, place)
    }

    pub(super) fn add_load(&mut self, now: Moment) -> Running {
        let running = Running { since: now, number: self.number() };
        self.load.insert(running);
        running
    }

    pub(super) fn remove_load(&mut self, running: Running) {
        self.load.remove(&running);
    }

    pub(super) fn stop_waiting(&mut self, turn: Turn) {
        self.queue.remove(&turn);
    }

    pub(super) fn give_back(&mut self, place: Place, ending: Ending, now: Now) {
        let Place { running: Running { since, number }, probe } = place;
        self.remove_load(place.running);
        let was_held = self.leases.remove(&(since.plus(LEASE), number)).is_some();
        let latency = now.time.since(since).min(LOAD_LASTS);
        match ending {
            // Storage is still working on it.
            Ending::Abandoned if was_held => {
                let ends = since.plus((self.usual_latency * 2).min(LEASE));
                self.leases.insert((ends, number), Lease { probe, is_abandoned: true });
            }
            Ending::Abandoned => {}
            Ending::Failed => self.measure(probe, None, now),
            Ending::Found | Ending::Missing | Ending::Declined => {
                self.usual_latency = (self.usual_latency * 7 + latency.min(LEASE)) / 8;
                self.measure(probe, Some(latency), now);
            }
        }
        if let (Some(allowance), Ending::Found | Ending::Declined) = (&mut self.allowance, ending) {
            allowance.left += 1.0;
        }
        self.serve(now);
    }

    /// Ends the waits and the leases whose time is up.
    pub(super) fn tick(&mut self, now: Now) {
        self.serve(now);
        for rank in 0..RANKS {
            let gives_way = !now.is_armed && rank < FIRST_DEBTORS;
            let patience = if gives_way { GIVE_WAY_AFTER } else { LONGEST_WAIT };
            while let Some((&turn, waiter)) =
                self.queue.range(Turn(rank, 0)..Turn(rank + 1, 0)).next()
                && now.time.since(waiter.since) >= patience
            {
                if gives_way {
                    self.admit_first(now.time);
                } else if now.is_armed {
                    self.queue.remove(&turn);
                } else {
                    return self.admit_all(now.time);
                }
            }
        }
    }

    pub(super) fn admit_all(&mut self, now: Moment) {
        self.concurrency.fit(self.taken() + self.waiting(), now);
        while self.admit_first(now) {}
    }

    fn serve(&mut self, now: Now) {
        while let Some(first) = self.leases.first_entry().filter(|first| first.key().0 <= now.time)
        {
            match first.remove() {
                Lease { probe, is_abandoned: true } => self.measure(probe, None, now),
                Lease { probe: Some(probe), .. } => {
                    self.concurrency.overdue(probe, now.is_armed, now.time)
                }
                Lease { probe: None, .. } => {}
            }
        }
        while self.load.first().is_some_and(|first| now.time.since(first.since) >= LOAD_LASTS) {
            self.load.pop_first();
        }
        while self.has_room(now.time) && self.admit_first(now.time) {}
    }

    fn has_room(&mut self, now: Moment) -> bool {
        let is_allowed = self.allowance.as_mut().is_none_or(|allowance| {
            let earned = now.since(allowance.as_of).as_secs_f64() * allowance.per_second;
            allowance.left = (allowance.left + earned).min(allowance.per_second.max(1.0));
            allowance.as_of = now.max(allowance.as_of);
            allowance.left >= 1.0
        });
        is_allowed && self.taken() < self.total()
    }

    fn admit_first(&mut self, now: Moment) -> bool {
        let Some((_, waiter)) = self.queue.pop_first() else { return false };
        // If the request has gone without a word, the lease gives its place back.
        let _ = waiter.reply.send(self.take(now));
        true
    }

    fn take(&mut self, now: Moment) -> Place {
        let running = self.add_load(now);
        let probe = self.concurrency.admitted(self.taken() + 1, self.load.len(), now);
        self.leases.insert((now.plus(LEASE), running.number), Lease { probe, is_abandoned: false });
        if let Some(allowance) = &mut self.allowance {
            allowance.left = (allowance.left - 1.0).max(0.0);
        }
        Place { running, probe }
    }

    fn measure(&mut self, probe: Option<Probe>, latency: Option<Duration>, now: Now) {
        if let Some(probe) = probe {
            self.concurrency.ended(probe, latency, now.is_armed, now.time);
        }
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}
