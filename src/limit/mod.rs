//! The miss limit: an adaptive limit on requests that may miss, served in order of each caller's
//! record. This file says who skips it, and how each request changes its caller's score.

mod arming;
mod concurrency;
pub(crate) mod health;
mod places;
mod scores;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use foldhash::quality::RandomState;
use futures::FutureExt;
use futures::channel::oneshot;
use tokio::sync::Notify;

use self::arming::Arming;
pub(crate) use self::places::Ending;
use self::places::{Now, Place, Places, Running, Turn};
use self::scores::{CallerId, Scores};
use crate::caller;
use crate::clock::{Clock, Moment};
use crate::counters::{Counters, Event};
use crate::error::ConfigError;
use crate::sync::lock;

const TICK: Duration = Duration::from_millis(5);
/// What a miss adds to a score, and what a find takes off. So a caller falls into debt only if more
/// than a third of its requests miss.
const MISS: f32 = 2.0;
const FIND: f32 = 1.0;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) is_enabled: bool,
    pub(crate) misses_per_second: Option<f64>,
}

/// How likely a request is to miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Risk {
    KnownKey,
    UnknownKey,
    Write,
}

/// What the limit may do with a request for which it has no place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    Hold,
    /// Count it, and let it go on.
    Shadow,
    /// Nothing: the request only counts towards its caller's score.
    Never,
}

/// A request in the limit. It must be handed to [`Limit::leave`].
pub(crate) struct Ticket {
    caller: CallerId,
    risk: Risk,
    waiting: Option<(Turn, oneshot::Receiver<Place>)>,
    place: Option<Place>,
    /// Set if it skipped a queue.
    bypass: Option<Running>,
}

impl Ticket {
    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub(crate) fn holds_place(&self) -> bool {
        self.place.is_some()
    }

    /// Gives false if the request is refused.
    pub(crate) fn poll_admitted(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Some((_, place)) = &mut self.waiting else { return Poll::Ready(true) };
        (self.place, self.waiting) = (ready!(place.poll_unpin(cx)).ok(), None);
        Poll::Ready(self.holds_place())
    }
}

pub(crate) struct Limit {
    /// Cleared by the user, or when the task that ends waits has stopped.
    is_enabled: AtomicBool,
    hasher: RandomState,
    scores: Scores,
    arming: Arming,
    places: Mutex<Places>,
    has_queue: AtomicBool,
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
        let is_valid = misses_per_second.is_none_or(|rate| rate > 0.0 && rate.is_finite());
        ConfigError::unless(is_valid, "misses_per_second", "must be above 0")?;
        let is_valid = is_enabled || misses_per_second.is_none();
        ConfigError::unless(is_valid, "misses_per_second", "needs the miss limit, which is off")?;
        Ok(Self {
            is_enabled: is_enabled.into(),
            hasher: RandomState::default(),
            scores: Scores::new(),
            arming: Arming::default(),
            places: Mutex::new(Places::new(misses_per_second)),
            has_queue: AtomicBool::new(false),
            queue_began: Notify::new(),
            clock,
            counters,
        })
    }

    fn id_of(&self, caller: Option<caller::CallerId>) -> CallerId {
        caller.map_or(CallerId::default(), |caller| CallerId(self.hasher.hash_one(caller)))
    }

    #[inline]
    pub(crate) fn is_armed(&self, now: Moment) -> bool {
        self.arming.is_armed(now)
    }

    pub(crate) fn is_in_debt(&self, caller: Option<caller::CallerId>, now: Moment) -> bool {
        self.scores.get(self.id_of(caller), now).is_debt()
    }

    /// A key that was not known to exist was found, or was not.
    #[inline]
    pub(crate) fn note_unknown_key(&self, is_missing: bool, now: Moment) {
        self.arming.note(is_missing, now);
    }

    #[inline]
    pub(crate) fn enter(
        &self,
        caller: Option<caller::CallerId>,
        risk: Risk,
        holding: Holding,
        now: Moment,
    ) -> Ticket {
        let id = self.id_of(caller);
        let mut ticket = Ticket { caller: id, risk, waiting: None, place: None, bypass: None };
        let rank = match risk {
            // It pays in advance, so that a caller's debt grows even while storage answers nobody.
            Risk::UnknownKey => {
                let score = self.scores.add(id, MISS, now);
                (!score.is_credit()).then(|| score.rank(false))
            }
            Risk::Write if caller.is_none() => None,
            Risk::KnownKey | Risk::Write => {
                let score = self.is_armed(now).then(|| self.scores.get(id, now));
                score.filter(|score| score.is_debt()).map(|score| score.rank(risk != Risk::Write))
            }
        };
        if let Some(rank) = rank.filter(|_| holding != Holding::Never) {
            self.take_place(&mut ticket, rank, holding, now);
        } else if self.has_queue.load(Relaxed) {
            ticket.bypass = Some(lock(&self.places).add_load(now));
        }
        ticket
    }

    fn take_place(&self, ticket: &mut Ticket, rank: u8, holding: Holding, now: Moment) {
        let (mut places, now) = (lock(&self.places), self.at(now));
        if !self.is_enabled.load(Relaxed) {
            return;
        }
        ticket.place = places.try_take(now);
        match (ticket.place, holding) {
            (Some(_), _) => {}
            (None, Holding::Hold) => {
                ticket.waiting = Some(places.wait(rank, now));
                if !self.has_queue.swap(true, Relaxed) {
                    self.queue_began.notify_one();
                }
            }
            (None, _) => self.counters.event(Event::LimitShadowed),
        }
    }

    /// `began` is close enough to the present for a score, and spares most requests the clock.
    #[inline]
    pub(crate) fn leave(&self, ticket: Ticket, ending: Ending, began: Moment) {
        let paid = if ticket.risk == Risk::UnknownKey { MISS } else { 0.0 };
        let cost = match ending {
            Ending::Found => -FIND,
            Ending::Missing => MISS,
            Ending::Declined => 0.0,
            // A write pays nothing in advance, so hanging up would hide its miss.
            Ending::Abandoned
                if ticket.risk == Risk::Write && ticket.caller != CallerId::default() =>
            {
                self.arming.note(true, began);
                MISS
            }
            Ending::Failed | Ending::Abandoned => paid,
        };
        if cost != paid {
            self.scores.add(ticket.caller, cost - paid, began);
        }
        if let Some(bypass) = ticket.bypass {
            lock(&self.places).remove_load(bypass);
        } else if ticket.is_waiting() || ticket.holds_place() {
            self.give_back(ticket, ending);
        }
    }

    fn give_back(&self, Ticket { waiting, mut place, .. }: Ticket, ending: Ending) {
        let (mut places, now) = (lock(&self.places), self.at(self.clock.now()));
        if let Some((turn, mut given)) = waiting {
            places.stop_waiting(turn);
            place = given.try_recv().ok().flatten();
        }
        if let Some(place) = place {
            places.give_back(place, ending, now);
        }
    }

    fn at(&self, time: Moment) -> Now {
        Now { time, is_armed: self.is_armed(time) }
    }

    /// Keeps time for the queue, while there is one.
    pub(crate) fn run(self: Arc<Self>) -> impl Future<Output = ()> {
        let timekeeper = Timekeeper(self);
        async move {
            let Timekeeper(limit) = &timekeeper;
            loop {
                limit.queue_began.notified().await;
                while limit.has_queue.load(Relaxed) {
                    tokio::time::sleep(TICK).await;
                    let mut places = lock(&limit.places);
                    places.tick(limit.at(limit.clock.now()));
                    limit.has_queue.store(places.waiting() > 0, Relaxed);
                }
            }
        }
    }
}

/// Once the task has stopped nothing would end a wait, so no request may begin one.
struct Timekeeper(Arc<Limit>);

impl Drop for Timekeeper {
    fn drop(&mut self) {
        let mut places = lock(&self.0.places);
        self.0.is_enabled.store(false, Relaxed);
        places.admit_all(self.0.clock.now());
    }
}
