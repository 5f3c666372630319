//! Counts how calls end. Once a second, it slides the window and updates the alarm.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::alarm::Alarm;
use super::counts::Counts;
use super::diagnosis::{Guards, Symptoms};
use super::missing::{Misses, Missing, MissingKeys, Sender};
use super::names::Names;
use super::splits::Splits;
use super::window::Window;
use crate::caller::CallerId;
use crate::clock::Clock;
use crate::counters::{Counter, Counters, Totals};
use crate::lifetime::Lifetime;
use crate::outcome::{AlarmState, Outcome};
use crate::sync::{Striped, lock};

pub(crate) const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Observer {
    pub(crate) alarm: watch::Sender<AlarmState>,
    pub(crate) window: Duration,
    /// The totals that the `metrics` recorder has been given.
    #[cfg(feature = "metrics")]
    pub(crate) exported: Mutex<Totals>,
    clock: Clock,
    counters: Arc<Counters>,
    misses: Striped<Mutex<Misses>>,
    recent: Mutex<(Window, Missing)>,
    splits: Mutex<Splits>,
    unknown_extensions: Mutex<Names>,
    wants_extensions: AtomicBool,
}

impl Observer {
    pub(crate) fn new(
        window: Duration,
        lifetime: Lifetime,
        clock: Clock,
        counters: Arc<Counters>,
    ) -> Self {
        let now = clock.now();
        Self {
            alarm: watch::Sender::new(AlarmState::Quiet),
            #[cfg(feature = "metrics")]
            exported: Mutex::default(),
            misses: Striped::default(),
            recent: Mutex::new((Window::new(window, now), Missing::new(lifetime, now))),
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

    /// A request found its record.
    #[inline]
    pub(crate) fn note_found(&self, _caller: Option<CallerId>) {}

    /// `key` is `None` if it is a secret.
    #[inline]
    pub(crate) fn note_missing(
        &self,
        key: Option<&[u8]>,
        hash: u64,
        sender: impl FnOnce() -> Sender,
    ) {
        let mut misses = lock(self.misses.local());
        misses.note_key(key, hash);
        misses.senders.offer(sender);
    }

    /// For a miss whose key was not read, a refusal, or a request that the handler declined.
    pub(crate) fn note_sender(&self, sender: impl FnOnce() -> Sender) {
        lock(self.misses.local()).senders.offer(sender);
    }

    /// The totals since the start, and within the window.
    pub(crate) fn totals(&self) -> (Totals, Totals) {
        let (window, missing) = &mut *lock(&self.recent);
        let (totals, now) = (self.counters.totals(), self.clock.now());
        missing.collect(&self.misses, now);
        let window = window.advance(&totals, now);
        (totals, window)
    }

    /// A request missed the cache, although an answer was lately stored for its key.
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

    /// A request shares no answer. The names of one such request are taken each second.
    #[inline]
    pub(crate) fn note_private(&self, extensions: impl FnOnce(&mut dyn FnMut(&str))) {
        if self.wants_extensions.load(Relaxed) && self.wants_extensions.swap(false, Relaxed) {
            let mut names = Names::NONE;
            extensions(&mut |name| names.push(name));
            *lock(&self.unknown_extensions) = names;
        }
    }

    pub(crate) fn missing_keys(&self, guards: Guards, window: &Totals) -> MissingKeys {
        let is_alarm_raised = *self.alarm.borrow() == AlarmState::StorageHit;
        let split_by = lock(&self.splits).headers();
        let unknown_extensions = *lock(&self.unknown_extensions);
        lock(&self.recent).1.report(|misses, repeat_share| {
            Symptoms {
                guards,
                window,
                is_alarm_raised,
                misses,
                repeat_share,
                split_by,
                unknown_extensions,
            }
            .advice()
        })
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
            self.update_alarm(keyspace, &alarm, guards());
            self.wants_extensions.store(true, Relaxed);
            after_tick();
        }
    }

    fn update_alarm(&self, keyspace: &str, alarm: &Alarm, guards: Guards) {
        let (_, totals) = self.totals();
        let window = &Counts::new(&totals);
        let before = *self.alarm.borrow();
        let state = alarm.next_state(before, window);
        if state == before {
            return;
        }
        self.alarm.send_replace(state);
        let MissingKeys { advice, callers, .. } = self.missing_keys(guards, &totals);
        let (top_caller, lookups) = (callers.first().map(|top| &*top.name), window.lookups());
        let Counts { empty_hit_ratio, absorbed_share, refused, .. } = window;
        match state {
            AlarmState::StorageHit => {
                tracing::warn!(keyspace, lookups, empty_hit_ratio, refused, top_caller, %advice, "lookups of missing keys are hitting storage");
            }
            AlarmState::Limiting => {
                tracing::warn!(keyspace, refused, top_caller, %advice, "the miss limit is refusing requests");
            }
            AlarmState::Absorbing => {
                tracing::info!(
                    keyspace,
                    lookups,
                    absorbed_share,
                    top_caller,
                    "a flood of missing keys is being absorbed"
                );
            }
            AlarmState::Quiet => {
                tracing::info!(keyspace, "lookups of missing keys are back to normal")
            }
        }
    }
}
