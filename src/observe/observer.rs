//! Counts how calls end. Once a second, it updates the alarm and logs any change.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;

use super::advice::Advice;
use super::alarm::{Alarm, REQUESTS_TO_JUDGE_FAILURE};
use super::diagnosis::{Evidence, Guards};
use super::finds::Finds;
use super::log::log_change;
use super::missing::{MissingKeys, Sender};
use super::names::Names;
use super::recent::{Recent, Start};
use super::repeats::{LowestHashes, Repeats};
use super::span::Span;
use super::splits::Splits;
use super::tally::{Misses, Tally, TopCaller};
use super::window::Window;
use crate::caller::{Caller, CallerId};
use crate::clock::{Clock, Moment};
use crate::counters::{Counter, Counters, Totals};
use crate::lifetime::Lifetime;
use crate::outcome::{AlarmState, Outcome};
use crate::sync::{Striped, lock};

pub(crate) const TICK: Duration = Duration::from_secs(1);
/// A caller with this share of a flood has taken it over, and is logged as a new flood is.
const TAKES_OVER: f64 = 0.75;

pub(crate) struct Observer {
    pub(crate) alarm: watch::Sender<AlarmState>,
    pub(crate) window: Duration,
    #[cfg(feature = "metrics")]
    pub(crate) exported: Mutex<super::exported::Exported>,
    clock: Clock,
    counters: Arc<Counters>,
    misses: Striped<Mutex<Misses>>,
    finds: Striped<Finds>,
    history: Mutex<History>,
    splits: Mutex<Splits>,
    unknown_extensions: Mutex<Names>,
    wants_extensions: AtomicBool,
}

/// Only the tick and reports lock this, and no request does.
struct History {
    window: Window,
    recent: Recent,
    repeats: Repeats,
    /// When the threads' notes were last collected, and the totals at that time.
    collected: Moment,
    totals: Totals,
    /// The caller that the last line in the log named.
    logged_caller: Option<Caller>,
}

impl History {
    fn span(&self, start: Start) -> Span {
        self.recent.span(start, &self.totals, self.collected)
    }
}

/// All that the observer knows, at one moment.
pub(crate) struct Observation {
    pub(crate) totals: Totals,
    pub(crate) window: Totals,
    pub(crate) recent: Span,
    pub(crate) alarm: AlarmState,
    pub(crate) missing: MissingKeys,
}

impl Observer {
    /// `lifetime` is that of an entry in the negative cache.
    pub(crate) fn new(
        window: Duration,
        lifetime: Lifetime,
        clock: Clock,
        counters: Arc<Counters>,
    ) -> Self {
        let now: Moment = clock.now();
        let history: History = History {
            window: Window::new(window, now),
            recent: Recent::new(window, now),
            repeats: Repeats::new(lifetime, now),
            collected: now,
            totals: Totals::default(),
            logged_caller: None,
        };
        Self {
            alarm: watch::Sender::new(AlarmState::Quiet),
            #[cfg(feature = "metrics")]
            exported: Mutex::default(),
            misses: Striped::default(),
            finds: Striped::default(),
            history: Mutex::new(history),
            splits: Mutex::default(),
            unknown_extensions: Mutex::new(Names::NONE),
            wants_extensions: AtomicBool::new(true),
            window,
            clock,
            counters,
        }
    }

    #[inline]
    pub(crate) fn count(&self, outcome: Outcome) {
        self.counters.add(Counter::Outcome(outcome));
    }

    /// A request found its record. A sample of such requests is enough.
    #[inline]
    pub(crate) fn note_found(&self, caller: Option<CallerId>) {
        self.finds.local().note(caller);
    }

    /// `key` is `None` if it is a secret.
    #[inline]
    pub(crate) fn note_missing(
        &self,
        key: Option<&[u8]>,
        hash: u64,
        sender: impl FnOnce() -> Sender,
    ) {
        let mut misses: MutexGuard<'_, Misses> = lock(self.misses.local());
        misses.note_key(key, hash);
        misses.senders.offer(sender);
    }

    /// For a miss whose key was not read, a refusal, or a request that the handler declined.
    pub(crate) fn note_sender(&self, sender: impl FnOnce() -> Sender) {
        lock(self.misses.local()).senders.offer(sender);
    }

    /// A request found no entry in the negative cache, although one was lately stored for its key.
    pub(crate) fn note_split(
        &self,
        key: u64,
        slot: u64,
        headers: impl FnOnce(&mut dyn FnMut(&str, &[u8])),
    ) {
        // A sample is enough, so no request waits for another.
        if let Ok(mut splits) = self.splits.try_lock() {
            splits.compare(key, slot, headers);
        }
    }

    /// A request may share no stored answer. The extensions of one such request are noted each second.
    #[inline]
    pub(crate) fn note_private(&self, extensions: impl FnOnce(&mut dyn FnMut(&str))) {
        if self.wants_extensions.load(Relaxed) && self.wants_extensions.swap(false, Relaxed) {
            let mut names: Names = Names::NONE;
            extensions(&mut |name| names.push(name));
            *lock(&self.unknown_extensions) = names;
        }
    }

    pub(crate) fn observe(&self, guards: Guards) -> Observation {
        let history: &mut History = &mut self.collect();
        let recent: Span = history.span(Start::OLDEST);
        let tally: Tally = history.recent.tally(Start::OLDEST);
        let alarm: AlarmState = *self.alarm.borrow();
        let advice: Advice = self.advice(guards, alarm, &recent, &tally);
        Observation {
            totals: history.totals.clone(),
            window: history.window.advance(&history.totals, history.collected),
            missing: tally.report(recent.declined(), advice),
            recent,
            alarm,
        }
    }

    /// Moves what each thread has noted into the history.
    fn collect(&self) -> MutexGuard<'_, History> {
        let mut guard: MutexGuard<'_, History> = lock(&self.history);
        let history: &mut History = &mut guard;
        let last_collected: Moment = mem::replace(&mut history.collected, self.clock.now());
        history.totals = self.counters.totals();

        let tally: &mut Tally = history.recent.current_tally();
        let mut samples: Vec<LowestHashes> = Vec::new();
        for stripe in self.misses.iter() {
            if lock(stripe).senders.offered() == 0 {
                continue;
            }
            // Made before the lock is taken, so that no request waits for an allocation.
            let empty: Misses = Misses::default();
            let misses: Misses = mem::replace(&mut *lock(stripe), empty);
            tally.add_misses(&misses);
            samples.push(misses.lowest);
        }
        if !samples.is_empty() {
            // Dated by the last collection, which is right even if the clock has jumped since.
            tally.first_misses += history.repeats.first_misses(&samples, last_collected);
        }
        for caller_hash in self.finds.iter().flat_map(Finds::take) {
            tally.add_find(caller_hash);
        }
        guard
    }

    fn advice(&self, guards: Guards, alarm: AlarmState, span: &Span, tally: &Tally) -> Advice {
        let evidence: Evidence<'_> = Evidence {
            guards,
            alarm,
            span,
            counts: span.counts(),
            tally,
            split_by: lock(&self.splits).headers(),
            unknown_extensions: *lock(&self.unknown_extensions),
        };
        evidence.advice()
    }

    pub(crate) async fn run(
        &self,
        keyspace: &str,
        alarm: Alarm,
        guards: impl Fn() -> Guards,
        after_tick: impl Fn(),
    ) {
        loop {
            tokio::time::sleep(TICK).await;
            let guards: Guards = guards();
            if let Some((state, span, tally)) = self.tick(&alarm, guards) {
                let advice: Advice = self.advice(guards, state, &span, &tally);
                log_change(keyspace, state, &span, tally.top_caller(), &advice);
            }
            self.wants_extensions.store(true, Relaxed);
            after_tick();
        }
    }

    /// Updates the alarm. If its state has changed, or another caller has taken a flood over, the
    /// recent seconds begin anew, and this returns the state with the figures that led to it.
    fn tick(&self, alarm: &Alarm, guards: Guards) -> Option<(AlarmState, Span, Tally)> {
        let history: &mut History = &mut self.collect();
        history.window.advance(&history.totals, history.collected);
        history.recent.tick(&history.totals, guards.has_limit_queue, history.collected);

        let latest: Start = history.recent.alarm_start();
        let for_failures: Start = history.recent.latest_start_with(|start| {
            history.span(start).passed_on() >= REQUESTS_TO_JUDGE_FAILURE
        });
        let before: AlarmState = *self.alarm.borrow();
        let state: AlarmState =
            alarm.next_state(before, guards, &history.span(latest), &history.span(for_failures));
        if state == before && matches!(state, AlarmState::Quiet | AlarmState::Failing) {
            return None;
        }

        let start: Start = if state == AlarmState::Failing { for_failures } else { latest };
        let tally: Tally = history.recent.tally(start);
        let top: Option<TopCaller> = tally.top_caller();
        let is_taken_over: bool = top.is_some_and(|top| {
            top.share >= TAKES_OVER && Some(top.caller) != history.logged_caller
        });
        if state == before && !is_taken_over {
            return None;
        }
        let span: Span = history.span(start);
        history.recent.restart_at(start);
        history.logged_caller = top.map(|top| top.caller);
        if state != before {
            self.alarm.send_replace(state);
        }
        Some((state, span, tally))
    }
}
