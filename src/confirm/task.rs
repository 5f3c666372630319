//! The task that makes every call of the confirm query: for waiting requests, and to test its trust.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::{Batch, Presence, Question};
use super::query::{KeyText, Query};
use super::state::ConfirmState;
use crate::clock::Clock;
use crate::counters::{Counter, Counters, Event};
use crate::label::Label;
use crate::outcome::PassReason;
use crate::sync::{Once, lock};
use crate::wait::Taker;

const STATEMENTS_PER_SECOND: u32 = 100;
const COMPARISON_GAP: Duration = Duration::from_millis(100);
const RETRY_GAP: Duration = Duration::from_secs(1);
const WARNING_GAP: Duration = Duration::from_secs(60);

/// Gives a few of the keys that the filter's scan found.
pub(crate) type ScannedKeys = Box<dyn Fn() -> Vec<KeyText> + Send + Sync>;

pub(crate) struct Confirmer {
    state: Arc<ConfirmState>,
    queue: Taker<Question, Presence>,
    query: Query,
    scanned_keys: ScannedKeys,
    clock: Clock,
    counters: Arc<Counters>,
    /// Whether the last batch served several requests, or kept another waiting.
    requests_overlap: bool,
    next_call: Instant,
    next_comparison: Instant,
    next_failure_warning: Instant,
    owes_recovery_notice: bool,
    warned_of_spelling: Once,
}

impl Confirmer {
    pub(crate) fn new(
        state: Arc<ConfirmState>,
        queue: Taker<Question, Presence>,
        query: Query,
        scanned_keys: ScannedKeys,
        clock: Clock,
        counters: Arc<Counters>,
    ) -> Self {
        let now = Instant::now();
        Self {
            state,
            queue,
            query,
            scanned_keys,
            clock,
            counters,
            requests_overlap: false,
            next_call: now,
            next_comparison: now,
            next_failure_warning: now,
            owes_recovery_notice: false,
            warned_of_spelling: Once::default(),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let suspected = async {
                wait_until(self.next_comparison).await;
                self.state.trust.suspected.notified().await;
            };
            let is_failing = self.state.is_failing.load(Relaxed);
            tokio::select! {
                // Suspects come first, since the next answer may be the wrong one that they show.
                biased;
                () = suspected => self.compare_suspects().await,
                () = self.queue.wait_for(1) => self.serve_batch().await,
                // Checks take all the misses of a calm, so no request might ever show a recovery.
                () = async { sleep(RETRY_GAP).await }, if is_failing => {
                    _ = self.prove().await;
                }
            }
            self.state.oldest_asked.store(u64::MAX, Relaxed);
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn serve_batch(&mut self) {
        let mut batch = self.gather().await;
        self.state.oldest_asked.store(batch.oldest.map_or(u64::MAX, |asked| asked.0), Relaxed);
        self.requests_overlap = batch.lone_requests + self.state.lists.swap(0, Relaxed) > 1;
        let rest = self.answer(&mut batch).await;
        // Before the replies, after which a lone client's next request would look like another's.
        self.requests_overlap |= batch.len() > 0 && self.queue.has_requests();
        batch.reply_to_all(rest.map_or_else(Presence::Unsure, |()| Presence::Missing));
    }

    async fn gather(&self) -> Batch {
        let (mut batch, max_keys) = (Batch::default(), self.state.settings.max_keys);
        loop {
            batch.fill_from(&self.queue, max_keys);
            if batch.len() == max_keys || !self.is_paced() || Instant::now() >= self.next_call {
                return batch;
            }
            tokio::select! {
                () = sleep_until(self.next_call) => {}
                () = self.queue.wait_for(max_keys - batch.len()) => {}
            }
        }
    }

    /// Replies for the keys that exist. After `Ok`, those left in the batch are missing.
    async fn answer(&mut self, batch: &mut Batch) -> Result<(), PassReason> {
        let is_due = !self.query.is_exact && self.state.trust.is_proof_due(self.clock.now());
        let lost_proof =
            is_due && !self.prove().await? && self.state.trust.unproven(self.clock.now());
        // Only an empty answer proves that keys are missing. Any other may have been cut short, or
        // have had one row for both `alice` and `ALICE`.
        loop {
            batch.drop_abandoned();
            if batch.len() == 0 {
                break;
            }
            let found = self.call(batch.keys()).await?;
            let answered = found.iter().filter(|key| batch.reply_exists(key)).count();
            if found.is_empty() || self.query.is_exact {
                break;
            }
            if answered == 0 {
                self.warn_of_spelling();
                return Err(PassReason::ConfirmFailed);
            }
        }
        // Only now, since a key of the batch may have been the proof.
        if lost_proof && self.state.trust.is_unproven() {
            tracing::warn!(
                "the confirm query has returned no key that is known to exist, so nothing is rejected; \
                 unless the table is empty, make the query see every row that the handler can"
            );
        }
        self.state.trust.holds(self.clock.now()).then_some(()).ok_or(PassReason::ConfirmUntrusted)
    }

    /// Asks for one key that existed lately after another, since any may just have been deleted.
    /// Returns whether one came back.
    async fn prove(&mut self) -> Result<bool, PassReason> {
        for _ in 0..self.state.trust.begin_proof((self.scanned_keys)()) {
            let Some(key) = self.state.trust.proof_key() else { break };
            // The key itself may be what fails the query.
            let found = self.call(vec![&key]).await;
            if !found.inspect_err(|_| self.state.trust.put_proof_key_last())?.is_empty() {
                return Ok(true);
            }
            self.state.trust.drop_proof_key();
        }
        Ok(false)
    }

    async fn compare_suspects(&mut self) {
        self.next_comparison = Instant::now() + COMPARISON_GAP;
        let mut suspects = self.state.trust.take_suspects();
        suspects.truncate(self.state.settings.max_keys);
        while !suspects.is_empty() {
            let Ok(found) = self.call(suspects.iter().map(|key| &**key).collect()).await else {
                return;
            };
            let asked = suspects.len();
            suspects.retain(|key| !found.contains(key));
            if found.is_empty() {
                return self.disagree(&suspects[0]);
            }
            if suspects.len() == asked {
                return self.warn_of_spelling();
            }
        }
    }

    fn disagree(&self, key: &[u8]) {
        (self.query.after_disagreement)();
        self.counters.event(Event::Disagreed);
        self.counters.event(Event::WrongRejection);
        if self.state.trust.disagreed(self.clock.now()) {
            tracing::warn!(
                key = self.state.settings.log_keys.then(|| Label::new(key).to_string()),
                "the confirm query left out a key that the handler finds, so nothing is rejected until \
                 they have agreed for a minute; make the query read the primary, and see every row that \
                 the handler can"
            );
        }
    }

    fn is_paced(&self) -> bool {
        self.requests_overlap || self.state.settings.calls_per_second.is_some()
    }

    async fn call(&mut self, keys: Vec<&[u8]>) -> Result<Vec<KeyText>, PassReason> {
        let settings = self.state.settings;
        if self.is_paced() && keys.len() < settings.max_keys {
            wait_until(self.next_call).await;
        }
        let rate =
            settings.calls_per_second.unwrap_or(STATEMENTS_PER_SECOND / self.query.statements);
        self.next_call = Instant::now() + Duration::from_secs(1) / rate;
        // A call that no request waits for holds up the queue all the same.
        self.state.oldest_asked.fetch_min(self.clock.now().0, Relaxed);
        self.counters.event(Event::ConfirmQuery);
        self.counters.add_many(Counter::Event(Event::ConfirmKey), keys.len() as u64);
        match timeout(settings.max_wait, self.query.run(keys)).await {
            Ok(Ok(found)) => {
                self.note_success(&found);
                Ok(found)
            }
            Ok(Err(error)) => {
                self.note_failure(&error.to_string());
                Err(PassReason::ConfirmFailed)
            }
            Err(_) => {
                self.note_failure("the query took longer than `max_wait`");
                Err(PassReason::StorageSlow)
            }
        }
    }

    fn note_success(&mut self, found: &[KeyText]) {
        if !found.is_empty() {
            self.state.trust.proven(found, self.clock.now());
        }
        self.state.is_failing.store(false, Relaxed);
        if std::mem::take(&mut self.owes_recovery_notice) {
            tracing::info!("the confirm query works again");
        }
    }

    fn note_failure(&mut self, error: &str) {
        let error: String = error.chars().take(500).collect();
        self.counters.event(Event::ConfirmFailed);
        self.state.is_failing.store(true, Relaxed);
        if Instant::now() >= self.next_failure_warning {
            (self.next_failure_warning, self.owes_recovery_notice) =
                (Instant::now() + WARNING_GAP, true);
            // As text in quotes, since it may hold what a client sent.
            tracing::warn!(error, "the confirm query fails, so its requests go to the miss limit");
        }
        *lock(&self.state.last_error) = Some(error);
    }

    fn warn_of_spelling(&self) {
        if self.warned_of_spelling.first() {
            tracing::warn!(
                "the confirm query returned a key that it was not asked for, so it proves nothing of \
                 the others in that call; return each key as it was asked, as in \
                 `SELECT k FROM unnest($1) k WHERE EXISTS (SELECT FROM users WHERE name = k)`"
            );
        }
    }
}

/// `sleep_until` rounds up to a millisecond, even for a time that has come.
async fn wait_until(time: Instant) {
    if Instant::now() < time {
        sleep_until(time).await;
    }
}
