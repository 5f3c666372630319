//! The confirm query as requests see it: which keys were missing lately, the checks, and the wait.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;

use super::agreement::Agreement;
pub(crate) use super::batch::Presence;
use super::batch::Question;
use super::calm::Calm;
use super::checks::{CheckBudget, CheckPriority};
use super::missing_share::MissingShare;
use super::proof::Proof;
use crate::clock::{LazyTimeout, Moment};
use crate::key::Digest;
use crate::key_privacy::KeyPrivacy;
use crate::marks::Marks;
use crate::outcome::PassReason;
use crate::wait::{Refused, Taker, WaitQueue, Waiter};

/// The query is *behind* when a request has waited this long for it.
const BEHIND: Duration = Duration::from_millis(500);

pub(crate) struct Settings {
    /// The user's cap. Without one, calls are paced only while requests overlap.
    pub(crate) calls_per_second: Option<u32>,
    pub(crate) max_keys: usize,
    pub(crate) max_wait: Duration,
    pub(crate) has_checks: bool,
    pub(crate) key_privacy: Arc<KeyPrivacy>,
}

pub(crate) struct ConfirmState {
    pub(crate) calm: Calm,
    pub(crate) agreement: Agreement,
    pub(crate) missing_share: MissingShare,
    pub(super) queue: Arc<WaitQueue<Question, Presence>>,
    pub(super) settings: Settings,
    pub(super) proof: Proof,
    pub(super) last_error: Mutex<Option<String>>,
    /// Whether the last call failed.
    pub(super) is_failing: AtomicBool,
    /// When the running call began, or its oldest request did. `u64::MAX` if there is no call.
    pub(super) oldest_asked: AtomicU64,
    /// How many lists of keys have joined the queue since the last batch was gathered.
    pub(super) lists: AtomicUsize,
    missing_lately: Marks,
    checks: CheckBudget,
}

/// How one key is asked about.
#[derive(Clone, Copy)]
pub(crate) struct AskOptions {
    /// Whether it waits for a query that is behind.
    pub(crate) is_patient: bool,
    /// Whether it is asked even though the query has no proof, which this key may then give.
    pub(crate) needs_no_proof: bool,
    /// Whether it is one of several keys that one caller asks about together.
    pub(crate) is_in_list: bool,
}

impl ConfirmState {
    pub(crate) fn new(settings: Settings) -> (Self, Taker<Question, Presence>) {
        let (queue, taker) = WaitQueue::new();
        let state: Self = Self {
            calm: Calm::default(),
            agreement: Agreement::new(),
            missing_share: MissingShare::default(),
            queue,
            settings,
            proof: Proof::default(),
            last_error: Mutex::default(),
            is_failing: AtomicBool::new(false),
            oldest_asked: AtomicU64::new(u64::MAX),
            lists: AtomicUsize::new(0),
            missing_lately: Marks::new(1 << 14),
            checks: CheckBudget::default(),
        };
        (state, taker)
    }

    #[inline]
    pub(crate) fn has_checks(&self) -> bool {
        self.settings.has_checks
    }

    pub(crate) fn takes_one_key(&self) -> bool {
        self.settings.max_keys == 1
    }

    pub(crate) fn take_check(&self, priority: CheckPriority, now: Moment) -> bool {
        self.has_checks() && self.checks.take(priority, now)
    }

    pub(crate) fn ask(
        &self,
        key: &[u8],
        options: AskOptions,
        now: Moment,
    ) -> Result<Asking, PassReason> {
        if self.proof.has_failed() && !self.proof.is_due(now) && !options.needs_no_proof {
            return Err(PassReason::ConfirmUntrusted);
        }
        let mut patience: Duration = self.settings.max_wait;
        if !options.is_patient {
            if now.since(Moment(self.oldest_asked.load(Relaxed))) >= BEHIND {
                return Err(PassReason::StorageSlow);
            }
            patience = patience.min(BEHIND);
        }
        match self.queue.join(Question {
            key: key.into(),
            asked: now,
            is_in_list: options.is_in_list,
        }) {
            Ok(waiter) => Ok(Asking { waiter, patience, timeout: LazyTimeout::default() }),
            Err(Refused::Closed) => Err(PassReason::ConfirmFailed),
            Err(Refused::Full) => Err(PassReason::StorageSlow),
        }
    }

    /// Keeps the keys that `ask` asks about in one call. `ask` returns whether there were any.
    pub(crate) fn ask_together(&self, ask: impl FnOnce() -> bool) {
        self.queue.together(|| {
            if ask() {
                self.lists.fetch_add(1, Relaxed);
            }
        });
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

    /// While the query is not trusted on any route, it is asked for every key that the handler finds.
    #[inline]
    pub(crate) fn compares_every_find(&self, now: Moment) -> bool {
        self.agreement.is_keyspace_paused(now) || self.proof.has_failed()
    }

    /// The key may serve to prove the query.
    #[inline]
    pub(crate) fn note_found_by_handler(&self, key: &[u8]) {
        self.proof.note_found_by_handler(key);
    }

    pub(super) fn is_trusted(&self, now: Moment) -> bool {
        !self.proof.has_failed() && !self.agreement.is_any_route_paused(now)
    }

    pub(crate) fn readiness(&self, now: Moment) -> Result<(), PassReason> {
        if self.is_failing.load(Relaxed) {
            return Err(PassReason::ConfirmFailed);
        }
        if !self.is_trusted(now) {
            return Err(PassReason::ConfirmUntrusted);
        }
        Ok(())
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
        if let Poll::Ready(presence) = self.waiter.poll_unpin(cx) {
            return Poll::Ready(presence.unwrap_or(Presence::Unsure(PassReason::ConfirmFailed)));
        }
        ready!(self.timeout.poll_elapsed(self.patience, cx));
        Poll::Ready(Presence::Unsure(PassReason::StorageSlow))
    }
}
