//! The miss limit: admission control for requests that are likely to miss.
//!
//! A request joins the queue only if all three hold. Every other request goes straight on.
//!
//! 1. Misses keep storage busy ([`arming`]), or the user has set `misses_per_second` ([`allowance`]).
//! 2. Its key is unknown. The keyspace decides that, and a known key never comes to [`Limit::enter`].
//! 3. Its caller mostly misses ([`record`]), or is new and other newcomers do ([`newcomers`]).
//!
//! The [`queue`] hands out [`places`], whose number follows from the [`backlog`]. The one other wait,
//! of 250 ms at most, is for the first answers to one caller's [`bursts`] or to a [`crowd`]. Each of
//! these is a rule with no clock and no task. [`callers`] joins those that need no lock, and [`gate`]
//! the others.

mod allowance;
mod arming;
mod backlog;
mod bursts;
mod callers;
mod crowd;
mod fading;
mod gate;
pub(crate) mod health;
mod newcomers;
mod places;
mod queue;
mod record;
mod records;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Notify;

use self::arming::ARMED_FOR;
use self::callers::{Callers, Unanswered};
use self::crowd::COSTLY_MISS;
use self::gate::{Gate, Waiting};
use self::places::Lease;
use self::record::{Rank, Record};
use crate::caller::CallerId;
use crate::clock::{Clock, Moment};
use crate::counters::{Counters, Event};
use crate::error::ConfigError;
use crate::sync::lock;

/// How often waiters are judged again.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) is_enabled: bool,
    pub(crate) misses_per_second: Option<f64>,
}

/// What the limit knows of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) caller: Option<CallerId>,
    pub(crate) is_write: bool,
}

/// What the limit may do with a request that should wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    Hold,
    /// Count it, and let it go on.
    Shadow,
    /// Nothing. Its answer is still evidence.
    Never,
}

/// How a request for an unknown key ended. Only the first two say anything of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Found,
    /// "Not found", or an answer that may stand for it, such as 401 or 403.
    Missed,
    Failed,
    HungUp,
}

/// What a caller's record says of its next unknown key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    /// It mostly misses, or is new and other newcomers do.
    pub(crate) is_likely_to_miss: bool,
    /// It can be told from others, has found something, and has missed little.
    pub(crate) is_regular: bool,
}

/// What a running request must give back.
#[derive(Clone, Copy)]
enum Slot {
    NoPlace(Unanswered),
    Place(Lease),
}

impl Slot {
    fn none() -> Self {
        Self::NoPlace(Unanswered::default())
    }
}

#[derive(Clone, Copy)]
struct Admission {
    since: Moment,
    slot: Slot,
}

enum Progress {
    Waiting(Waiting),
    Admitted(Admission),
    Refused,
}

/// A request in the limit. It must be handed to [`Limit::leave`].
pub(crate) struct Ticket {
    arrival: Arrival,
    progress: Progress,
}

impl Ticket {
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.progress, Progress::Waiting(_))
    }

    /// Gives false if the request is refused.
    pub(crate) fn poll_admitted(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if let Progress::Waiting(waiting) = &mut self.progress {
            let admission = ready!(waiting.admission.poll_unpin(cx));
            self.progress = admission.map_or(Progress::Refused, Progress::Admitted);
        }
        Poll::Ready(matches!(self.progress, Progress::Admitted(_)))
    }
}

pub(crate) struct Limit {
    /// Cleared by the user, or when the task that ends waits has stopped.
    is_enabled: AtomicBool,
    has_allowance: bool,
    callers: Callers,
    gate: Mutex<Gate>,
    /// A copy of the gate's, which can be read without the lock.
    armed_until: AtomicU64,
    queue_began: Notify,
    clock: Clock,
    counters: Arc<Counters>,
}

impl Limit {
    pub(crate) fn new(
        Settings { is_enabled, misses_per_second }: Settings,
        clock: Clock,
        counters: Arc<Counters>,
    ) -> Result<Self, ConfigError> {
        if let Some(rate) = misses_per_second {
            let setting: &str = "misses_per_second";
            ConfigError::unless(rate > 0.0 && rate.is_finite(), setting, "must be above 0")?;
            ConfigError::unless(is_enabled, setting, "needs the miss limit, which is off")?;
        }
        Ok(Self {
            is_enabled: is_enabled.into(),
            has_allowance: misses_per_second.is_some(),
            callers: Callers::new(),
            gate: Mutex::new(Gate::new(misses_per_second, clock.now())),
            armed_until: AtomicU64::new(0),
            queue_began: Notify::new(),
            clock,
            counters,
        })
    }

    #[inline]
    fn is_armed(&self, now: Moment) -> bool {
        now.0 < self.armed_until.load(Relaxed)
    }

    /// Runs `work` under the lock, with the present time.
    fn with_gate<T>(&self, work: impl FnOnce(&mut Gate, Moment) -> T) -> T {
        let mut gate: MutexGuard<'_, Gate> = lock(&self.gate);
        let result: T = work(&mut gate, self.clock.now());
        self.armed_until.store(gate.arming.armed_until().0, Relaxed);
        self.callers.are_misses_costly.store(gate.arming.usual_miss() >= COSTLY_MISS, Relaxed);
        let has_queue: bool = gate.waiting() > 0;
        if !self.callers.has_queue.swap(has_queue, Relaxed) && has_queue {
            self.queue_began.notify_one();
        }
        result
    }

    pub(crate) fn standing(&self, arrival: Arrival, now: Moment) -> Standing {
        let record: Record = self.callers.records.get(arrival.caller, now);
        Standing {
            is_likely_to_miss: self.callers.rank(arrival, record, now).is_some(),
            is_regular: arrival.caller.is_some() && record.is_regular(),
        }
    }

    pub(crate) fn has_room_for_check(&self) -> bool {
        self.with_gate(|gate, now| gate.has_room_for_check(now))
    }

    /// A request for an unknown key is about to go to the handler.
    #[inline]
    pub(crate) fn enter(&self, arrival: Arrival, holding: Holding, now: Moment) -> Ticket {
        let record: Record = self.callers.records.get(arrival.caller, now);
        // Anyone's write would wait for a stranger's flood.
        let is_anonymous_write: bool = arrival.is_write && arrival.caller.is_none();
        if holding != Holding::Never
            && !is_anonymous_write
            && let Some(progress) = self.hold_back(arrival, record, holding, now)
        {
            return Ticket { arrival, progress };
        }
        let slot: Slot = Slot::NoPlace(self.callers.begin(arrival, record, now));
        Ticket { arrival, progress: Progress::Admitted(Admission { since: now, slot }) }
    }

    /// `None` if the request goes on with no place.
    #[inline]
    fn hold_back(
        &self,
        arrival: Arrival,
        record: Record,
        holding: Holding,
        now: Moment,
    ) -> Option<Progress> {
        if (self.has_allowance || self.is_armed(now))
            && let Some(rank) = self.callers.rank(arrival, record, now)
        {
            return self.take_place_or_queue(arrival, rank, holding);
        }
        let until: Moment = self.callers.held_until(arrival, record, now)?;
        self.with_gate(|gate, _| {
            if !self.may_hold(holding) {
                return None;
            }
            gate.hold(arrival, until).map(Progress::Waiting)
        })
    }

    fn take_place_or_queue(
        &self,
        arrival: Arrival,
        rank: Rank,
        holding: Holding,
    ) -> Option<Progress> {
        self.with_gate(|gate, now| match gate.try_take_place(now) {
            Some(lease) => {
                Some(Progress::Admitted(Admission { since: now, slot: Slot::Place(lease) }))
            }
            None if self.may_hold(holding) => {
                Some(Progress::Waiting(gate.join_queue(arrival, rank, now)))
            }
            None => None,
        })
    }

    /// Must be called under the lock, so that no wait begins after the last one was ended.
    fn may_hold(&self, holding: Holding) -> bool {
        let is_enabled: bool = self.is_enabled.load(Relaxed);
        if is_enabled && holding == Holding::Shadow {
            self.counters.event(Event::LimitShadowed);
        }
        is_enabled && holding == Holding::Hold
    }

    #[inline]
    pub(crate) fn leave(&self, Ticket { arrival, progress }: Ticket, ending: Ending) {
        let admission: Option<Admission> = match progress {
            Progress::Admitted(admission) => Some(admission),
            Progress::Waiting(waiting) => {
                self.with_gate(|gate, now| gate.stop_waiting(waiting, now))
            }
            Progress::Refused => None,
        };
        let Some(Admission { since, slot }) = admission else { return };
        // The common case, which needs neither the clock nor the lock.
        if ending == Ending::Found
            && matches!(slot, Slot::NoPlace(unanswered) if !unanswered.is_counted())
        {
            return self.callers.note_find(arrival, since);
        }
        match ending {
            Ending::Found => self.callers.note_find(arrival, self.clock.now()),
            Ending::Missed => self.callers.note_miss(arrival, self.clock.now()),
            Ending::Failed | Ending::HungUp => {}
        }
        match slot {
            Slot::Place(lease) => {
                self.with_gate(|gate, now| gate.end(lease, ending, now.since(since), now));
            }
            Slot::NoPlace(unanswered) => {
                self.callers.end(arrival, unanswered, ending);
                if ending == Ending::Missed {
                    self.with_gate(|gate, now| gate.end_miss(None, now.since(since), now));
                }
            }
        }
    }

    #[inline]
    pub(crate) fn note_known_key_found(&self, caller: Option<CallerId>, now: Moment) {
        self.callers.records.update(caller, now, Record::after_known_find);
    }

    /// The key was taken to exist, as one is that has just been deleted.
    pub(crate) fn note_known_key_missed(&self, arrival: Arrival, began: Moment) {
        let admission: Admission = Admission { since: began, slot: Slot::none() };
        self.leave(Ticket { arrival, progress: Progress::Admitted(admission) }, Ending::Missed);
    }

    /// The confirm query did not find the key.
    pub(crate) fn note_rejection(&self, arrival: Arrival, now: Moment) {
        self.callers.note_miss(arrival, now);
        // A flood that has just armed the limit need not take the lock to say so again.
        if !self.is_armed(now.plus(ARMED_FOR - TICK)) {
            self.with_gate(Gate::note_rejection);
        }
    }

    /// Keeps time for the requests that wait, while there are any.
    pub(crate) fn run(self: Arc<Self>) -> impl Future<Output = ()> {
        let timekeeper: Timekeeper = Timekeeper(self);
        async move {
            let Timekeeper(limit) = &timekeeper;
            loop {
                limit.queue_began.notified().await;
                while limit.callers.has_queue.load(Relaxed) {
                    tokio::time::sleep(TICK).await;
                    limit.with_gate(|gate, now| gate.tick(&limit.callers, now));
                }
            }
        }
    }
}

/// Once the task has stopped nothing would end a wait, so no request may begin one.
struct Timekeeper(Arc<Limit>);

impl Drop for Timekeeper {
    fn drop(&mut self) {
        self.0.with_gate(|gate, now| {
            self.0.is_enabled.store(false, Relaxed);
            gate.admit_all(now);
        });
    }
}
