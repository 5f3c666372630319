//! The confirm query as requests see it: which keys were missing lately, the checks, and the wait.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;

pub(crate) use super::batch::Presence;
use super::batch::Question;
use super::trust::Trust;
use crate::clock::{LazyTimeout, Moment};
use crate::key::Digest;
use crate::marks::Marks;
use crate::outcome::PassReason;
use crate::wait::{Refused, Taker, WaitQueue, Waiter};

/// The query is *behind* when a request has waited this long for it.
const BEHIND: Duration = Duration::from_millis(500);
const CHECK_GAP: Duration = Duration::from_millis(100);
/// The checks that may be saved up, besides the one that is due.
const SAVED_CHECKS: u32 = 9;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The user's cap. Without one, calls are paced only while requests overlap.
    pub(crate) calls_per_second: Option<u32>,
    pub(crate) max_keys: usize,
    pub(crate) max_wait: Duration,
    pub(crate) has_checks: bool,
    pub(crate) log_keys: bool,
}

pub(crate) struct ConfirmState {
    pub(super) queue: Arc<WaitQueue<Question, Presence>>,
    pub(super) settings: Settings,
    pub(super) trust: Trust,
    pub(super) last_error: Mutex<Option<String>>,
    /// Whether the last call failed.
    pub(super) is_failing: AtomicBool,
    /// When the call in hand began, or its oldest request did. `u64::MAX` if there is no call.
    pub(super) oldest_asked: AtomicU64,
    /// How many lists of keys have joined the queue since the last batch was gathered.
    pub(super) lists: AtomicUsize,
    missing_lately: Marks,
    /// When all the checks taken so far will have been paid for.
    checks_paid_until: AtomicU64,
}

/// How one key is asked about.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// Whether it waits for a query that is behind.
    pub(crate) is_patient: bool,
    /// Whether it is asked even though the query has yet to prove itself.
    pub(crate) insists: bool,
    pub(crate) is_alone: bool,
}

impl ConfirmState {
    pub(crate) fn new(settings: Settings) -> (Self, Taker<Question, Presence>) {
        let (queue, taker) = WaitQueue::new();
        let state = Self {
            queue,
            settings,
            trust: Trust::default(),
            last_error: Mutex::default(),
            is_failing: AtomicBool::new(false),
            oldest_asked: AtomicU64::new(u64::MAX),
            lists: AtomicUsize::new(0),
            missing_lately: Marks::new(1 << 14),
            checks_paid_until: AtomicU64::new(0),
        };
        (state, taker)
    }

    /// Takes one of the ten checks a second. A debtor cannot take those that are saved up, so a
    /// flood leaves some for everyone else.
    pub(crate) fn take_check(&self, is_debtor: bool, now: Moment) -> bool {
        let latest = if is_debtor { now } else { now.plus(CHECK_GAP * SAVED_CHECKS) };
        let pay = |paid: u64| (paid <= latest.0).then(|| now.max(Moment(paid)).plus(CHECK_GAP).0);
        self.settings.has_checks
            && self.checks_paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }

    pub(crate) fn ask(&self, key: &[u8], how: Manner, now: Moment) -> Result<Asking, PassReason> {
        let may_prove_itself = how.insists && !self.trust.is_doubted(now);
        if !self.trust.is_worth_asking(now) && !may_prove_itself {
            return Err(PassReason::ConfirmUntrusted);
        }
        if !how.is_patient && now.since(Moment(self.oldest_asked.load(Relaxed))) >= BEHIND {
            return Err(PassReason::StorageSlow);
        }
        let max_wait = self.settings.max_wait;
        let patience = if how.is_patient { max_wait } else { max_wait.min(BEHIND) };
        let question = Question { key: key.into(), asked: now, is_alone: how.is_alone };
        match self.queue.join(question) {
            Ok(waiter) => Ok(Asking { waiter, patience, timeout: LazyTimeout::default() }),
            Err(Refused::Closed) => Err(PassReason::ConfirmFailed),
            Err(Refused::Full) => Err(PassReason::StorageSlow),
        }
    }

    /// Keeps the keys that `ask` asks about in one call. It returns whether there were any.
    pub(crate) fn ask_together(&self, ask: impl FnOnce() -> bool) {
        self.queue.together(|| _ = self.lists.fetch_add(ask().into(), Relaxed));
    }

    #[inline]
    pub(crate) fn was_missing_lately(&self, key: Digest) -> bool {
        self.missing_lately.contains(key.low())
    }

    pub(crate) fn note_missing(&self, key: Digest) {
        self.missing_lately.insert(key.low());
    }

    #[inline]
    pub(crate) fn note_exists(&self, key: Digest) {
        self.missing_lately.remove(key.low());
    }

    /// The handler found the key. It is a suspect if the query might have hidden it.
    #[inline]
    pub(crate) fn note_found_by_handler(&self, key: &[u8], is_suspect: bool, now: Moment) {
        self.trust.note_found(key, is_suspect, now);
    }

    pub(crate) fn readiness(&self, now: Moment) -> Result<(), PassReason> {
        if self.is_failing.load(Relaxed) {
            return Err(PassReason::ConfirmFailed);
        }
        self.trust.holds(now).then_some(()).ok_or(PassReason::ConfirmUntrusted)
    }
}

/// One request's wait for the query.
pub(crate) struct Asking {
    waiter: Waiter<Question, Presence>,
    patience: Duration,
    timeout: LazyTimeout,
}

impl Asking {
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Presence> {
        match self.waiter.poll_unpin(cx) {
            Poll::Ready(presence) => {
                Poll::Ready(presence.unwrap_or(Presence::Unsure(PassReason::ConfirmFailed)))
            }
            Poll::Pending => {
                let elapsed = self.timeout.poll_elapsed(self.patience, cx);
                elapsed.map(|()| Presence::Unsure(PassReason::StorageSlow))
            }
        }
    }
}
