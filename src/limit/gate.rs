//! The part of the limit that is behind its lock: it joins the queue to the places.
//!
//! Each method is told the time. Only misses, and requests that may have to wait, come here.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::channel::oneshot;

use super::allowance::Allowance;
use super::arming::Arming;
use super::backlog::{Backlog, Load};
use super::bursts::LONGEST_HOLD;
use super::callers::Callers;
use super::fading::FadingSum;
use super::places::{Lease, Places, Timing};
use super::queue::{MAX_WAITERS, Queue, Review};
use super::record::{Rank, Record};
use super::{Admission, Arrival, Ending, Slot, TICK};
use crate::clock::Moment;

const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The limit is idle once nobody has waited for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);

const DEMAND_MEMORY: Duration = Duration::from_secs(2);

/// Dropping it refuses the request.
struct Waiter {
    arrival: Arrival,
    /// When it is refused, or let in if it is part of a burst or a crowd.
    deadline: Moment,
    reply: oneshot::Sender<Admission>,
}

impl Waiter {
    /// If the request has gone, it has taken itself out of the queue first.
    fn admit(self, slot: Slot, now: Moment) {
        let _ = self.reply.send(Admission { since: now, slot });
    }
}

/// A request's end of its wait. The receiver is cancelled if the request is refused.
pub(super) struct Waiting {
    number: u64,
    pub(super) admission: oneshot::Receiver<Admission>,
}

pub(super) struct Gate {
    pub(super) arming: Arming,
    pub(super) places: Places,
    backlog: Backlog,
    allowance: Option<Allowance>,
    queue: Queue<Waiter>,
    /// Requests that wait for the first answers to their burst or crowd, by their number.
    held: BTreeMap<u64, Waiter>,
    /// The requests that need a place.
    demand: FadingSum,
    last_queued: Moment,
    last_slow_miss: Moment,
    next_number: u64,
}

impl Gate {
    pub(super) fn new(misses_per_second: Option<f64>, now: Moment) -> Self {
        Self {
            arming: Arming::new(),
            places: Places::new(),
            backlog: Backlog::new(Duration::ZERO, now),
            allowance: misses_per_second.map(Allowance::new),
            queue: Queue::new(),
            held: BTreeMap::new(),
            demand: FadingSum::new(DEMAND_MEMORY),
            last_queued: Moment(0),
            last_slow_miss: Moment(0),
            next_number: 0,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len() + self.held.len()
    }

    /// Whether requests that are likely to miss need a place.
    fn is_limiting(&self, now: Moment) -> bool {
        self.arming.is_armed(now) || self.allowance.is_some()
    }

    /// False if the allowance is used up, or a miss of the last second took longer than the backlog.
    pub(super) fn has_room_for_check(&self, now: Moment) -> bool {
        let is_queuing: bool =
            self.arming.is_armed(now) && now.since(self.last_slow_miss) < IDLE_AFTER;
        !is_queuing && self.is_allowed(now)
    }

    fn is_idle(&self, now: Moment) -> bool {
        self.queue.is_empty() && now.since(self.last_queued) > IDLE_AFTER
    }

    fn is_allowed(&self, now: Moment) -> bool {
        self.allowance.as_ref().is_none_or(|allowance| allowance.has_one(now))
    }

    fn has_room(&mut self, now: Moment) -> bool {
        let is_full: bool = self.places.taken(now) >= self.places.total(now);
        self.is_allowed(now) && !(is_full && self.arming.is_armed(now))
    }

    fn take_place(&mut self, now: Moment) -> Lease {
        if let Some(allowance) = &mut self.allowance {
            allowance.spend(now);
        }
        self.places.take(self.backlog.get(), now)
    }

    /// A place, if one is free and nobody waits for it.
    pub(super) fn try_take_place(&mut self, now: Moment) -> Option<Lease> {
        self.demand.add(1.0, now);
        if self.is_idle(now) {
            self.places.note_lull(now);
        }
        self.serve(now);
        self.has_room(now).then(|| self.take_place(now))
    }

    fn serve(&mut self, now: Moment) {
        while self.has_room(now)
            && let Some(waiter) = self.queue.pop(now)
        {
            waiter.admit(Slot::Place(self.take_place(now)), now);
        }
    }

    fn new_waiter(&mut self, arrival: Arrival, deadline: Moment) -> (Waiter, Waiting) {
        let (reply, admission) = oneshot::channel();
        self.next_number += 1;
        (Waiter { arrival, deadline, reply }, Waiting { number: self.next_number, admission })
    }

    pub(super) fn join_queue(&mut self, arrival: Arrival, rank: Rank, now: Moment) -> Waiting {
        let (waiter, waiting) = self.new_waiter(arrival, now.plus(LONGEST_WAIT));
        if self.queue.len() == MAX_WAITERS {
            self.queue.note_overload(now);
        }
        self.queue.push(rank, waiting.number, waiter);
        waiting
    }

    /// `None` if too many are held. The request then goes on, since nothing speaks against its caller.
    pub(super) fn hold(&mut self, arrival: Arrival, until: Moment) -> Option<Waiting> {
        if self.held.len() >= MAX_WAITERS {
            return None;
        }
        let (waiter, waiting) = self.new_waiter(arrival, until);
        self.held.insert(waiting.number, waiter);
        Some(waiting)
    }

    /// The request has hung up. Returns its admission, if it had just been given one.
    pub(super) fn stop_waiting(&mut self, mut waiting: Waiting, now: Moment) -> Option<Admission> {
        self.held.remove(&waiting.number);
        if self.queue.remove(waiting.number).is_some() {
            self.queue.note_overload(now);
        }
        waiting.admission.try_recv().ok().flatten()
    }

    pub(super) fn admit_all(&mut self, now: Moment) {
        let queued: Vec<Waiter> = self.queue.review(|_| Review::Leaves);
        for waiter in std::mem::take(&mut self.held).into_values().chain(queued) {
            waiter.admit(Slot::none(), now);
        }
    }

    /// Judges each waiter again, since its caller may have found or missed records meanwhile.
    pub(super) fn tick(&mut self, callers: &Callers, now: Moment) {
        self.review_held(callers, now);
        self.review_queue(callers, now);
        if !self.queue.is_empty() {
            self.last_queued = now;
            self.arming.note_queue(now);
        }
        self.serve(now);
    }

    fn review_held(&mut self, callers: &Callers, now: Moment) {
        for (number, mut waiter) in std::mem::take(&mut self.held) {
            let arrival: Arrival = waiter.arrival;
            let record: Record = callers.records.get(arrival.caller, now);
            if self.is_limiting(now)
                && let Some(rank) = callers.rank(arrival, record, now)
            {
                waiter.deadline = waiter.deadline.minus(LONGEST_HOLD).plus(LONGEST_WAIT);
                self.queue.push(rank, number, waiter);
            } else if now.plus(TICK * 2) <= waiter.deadline
                && callers.held_until(arrival, record, now).is_some()
            {
                self.held.insert(number, waiter);
            } else {
                waiter.admit(Slot::NoPlace(callers.begin(arrival, record, now)), now);
            }
        }
    }

    fn review_queue(&mut self, callers: &Callers, now: Moment) {
        let rank_of = |waiter: &Waiter| -> Option<Rank> {
            callers.rank(waiter.arrival, callers.records.get(waiter.arrival.caller, now), now)
        };
        let leaving: Vec<Waiter> = self.queue.review(|waiter| match rank_of(waiter) {
            Some(rank) if now < waiter.deadline => Review::Stays(rank),
            _ => Review::Leaves,
        });
        for waiter in leaving {
            if now >= waiter.deadline && rank_of(&waiter).is_some() {
                self.queue.note_overload(now);
            } else {
                waiter.admit(Slot::none(), now);
            }
        }
    }

    pub(super) fn note_rejection(&mut self, now: Moment) {
        let was_armed: bool = self.arming.is_armed(now);
        self.arming.note_rejection(now);
        self.start_if_newly_armed(was_armed, now);
    }

    fn start_if_newly_armed(&mut self, was_armed: bool, now: Moment) {
        if !was_armed && self.arming.is_armed(now) {
            self.places.start_afresh(now);
            self.backlog = Backlog::new(self.arming.usual_miss(), now);
        }
    }

    fn load(&self, now: Moment) -> Load {
        Load { places: self.places.rate(now), demand: self.demand.rate(now) }
    }

    /// The handler missed, with or without a place.
    pub(super) fn end_miss(&mut self, lease: Option<Lease>, took: Duration, now: Moment) {
        let timing: Timing = Timing { took, backlog: self.backlog.get(), now };
        let was_armed: bool = self.arming.is_armed(now);
        self.arming.note_miss(took, now);
        self.start_if_newly_armed(was_armed, now);
        if took > timing.backlog {
            self.last_slow_miss = now;
        }
        if self.queue.is_empty() {
            self.backlog.note_empty_queue(now);
            if self.is_idle(now) && took < timing.backlog {
                self.places.note_idle(now);
            }
        } else if lease.is_some() && self.backlog.note_miss(took, self.load(now), now) {
            self.places.add_for_trial(now);
        }
        if lease.is_none()
            && let Some(allowance) = &mut self.allowance
        {
            allowance.spend(now);
        }
        self.places.end_miss(lease, timing);
        self.serve(now);
    }

    /// A request that held a place has ended.
    pub(super) fn end(&mut self, lease: Lease, ending: Ending, took: Duration, now: Moment) {
        let timing: Timing = Timing { took, backlog: self.backlog.get(), now };
        match ending {
            Ending::Missed => return self.end_miss(Some(lease), took, now),
            Ending::Found => {
                self.places.end_find(lease, timing);
                if let Some(allowance) = &mut self.allowance {
                    allowance.refund();
                }
            }
            // Storage shed it, or never saw it. Keeping its place would starve the caller's other keys.
            Ending::Failed if took < self.arming.usual_miss() / 4 => self.places.give_back(lease),
            Ending::Failed => self.places.end_unanswered(lease, timing),
            Ending::HungUp => {
                self.places.end_unanswered(lease, timing);
                if !self.queue.is_empty() {
                    self.queue.note_overload(now);
                }
            }
        }
        self.serve(now);
    }
}
