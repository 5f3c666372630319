//! The task that makes every call of the confirm query: for waiting requests, and to test its trust.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::agreement::Find;
use super::batch::{Batch, Presence, Question};
use super::query::{Confirmation, KeyText, Query};
use super::state::{ConfirmState, Settings};
use crate::clock::Clock;
use crate::counters::{Counter, Counters, Event};
use crate::outcome::PassReason;
use crate::sync::{Once, lock};
use crate::wait::Taker;

/// The default cap on the load that the query puts on storage.
const STATEMENTS_PER_SECOND: u32 = 100;
/// The least time between two rounds of asking for keys that the handler found.
const COMPARISON_GAP: Duration = Duration::from_millis(100);
/// An idle query that has failed is tried again this often, for [`QUICK_RETRIES`] times.
const FIRST_RETRY_GAP: Duration = Duration::from_secs(1);
const QUICK_RETRIES: u32 = 5;
/// The gap then doubles up to this, so that a lasting failure does not keep a connection open.
const LONGEST_RETRY_GAP: Duration = Duration::from_secs(60);
const WARNING_GAP: Duration = Duration::from_secs(60);

/// Gives a few of the keys that the filter's scan found.
pub(crate) type ScannedKeys = Box<dyn Fn() -> Vec<KeyText> + Send + Sync>;

/// The task's own state. One call of the query runs at a time.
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
    /// Set from a warning of failure until the log says that the query works again.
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
        let now: Instant = Instant::now();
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
        // Since the last call that a request caused. Only such a call can begin a failure.
        let mut retries: u32 = 0;
        loop {
            let comparison_is_due = async {
                wait_until(self.next_comparison).await;
                self.state.agreement.has_pending.notified().await;
            };
            let is_failing: bool = self.state.is_failing.load(Relaxed);
            tokio::select! {
                // Comparisons come first, since the next answer may be the wrong one that they show.
                biased;
                () = comparison_is_due => {
                    retries = 0;
                    self.compare_with_handler().await;
                }
                () = self.queue.wait_for(1) => {
                    retries = 0;
                    self.serve_batch().await;
                }
                // While misses are rare they all become checks, so no request would show a recovery.
                () = async { sleep(retry_gap(retries)).await }, if is_failing => {
                    retries = retries.saturating_add(1);
                    _ = self.prove().await;
                }
            }
            self.state.oldest_asked.store(u64::MAX, Relaxed);
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn serve_batch(&mut self) {
        let mut batch: Batch = self.gather().await;
        if let Some(asked) = batch.oldest {
            self.state.oldest_asked.store(asked.0, Relaxed);
        }
        let lists: usize = self.state.lists.swap(0, Relaxed);
        self.requests_overlap = batch.lone_requests + lists > 1;
        let rest: Presence = match self.answer(&mut batch).await {
            Ok(()) => Presence::Missing,
            Err(reason) => Presence::Unsure(reason),
        };
        // Before the replies, after which a lone client's next request would look like another's.
        self.requests_overlap |= batch.len() > 0 && self.queue.has_requests();
        batch.reply_to_all(rest);
    }

    /// Takes waiting requests until the batch is full, or the next call is due.
    async fn gather(&self) -> Batch {
        let max_keys: usize = self.state.settings.max_keys;
        let mut batch: Batch = Batch::default();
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

    /// Replies for the keys that the query names. After `Ok`, those left in the batch are missing.
    async fn answer(&mut self, batch: &mut Batch) -> Result<(), PassReason> {
        let mut has_just_lost_proof: bool = false;
        if !self.query.is_exact
            && self.state.proof.is_due(self.clock.now())
            && !self.prove().await?
        {
            has_just_lost_proof = self.state.proof.fail(self.clock.now());
        }
        self.ask_until_none_is_named(batch).await?;
        // Only now, since a key of the batch may have been the proof.
        if !self.state.proof.has_failed() {
            return Ok(());
        }
        if has_just_lost_proof {
            tracing::warn!(
                "the confirm query has returned no key that is known to exist, so nothing is rejected; \
                 unless the table is empty, make the query see every row that the handler can"
            );
        }
        Err(PassReason::ConfirmUntrusted)
    }

    /// Asks again for the keys that an answer left out, until one proves them missing.
    async fn ask_until_none_is_named(&mut self, batch: &mut Batch) -> Result<(), PassReason> {
        loop {
            batch.drop_abandoned();
            let asked: usize = batch.len();
            if asked == 0 {
                return Ok(());
            }
            let answer: Confirmation<KeyText> = self.call(&batch.keys()).await?;
            for key in &answer.existing {
                batch.reply(key, Presence::Exists);
            }
            for key in &answer.unsure {
                batch.reply(key, Presence::Unsure(PassReason::ConfirmFailed));
            }
            if self.proves_the_rest_missing(&answer) {
                return Ok(());
            }
            if batch.len() == asked {
                self.warn_of_spelling();
                return Err(PassReason::ConfirmFailed);
            }
        }
    }

    /// A user's answer that holds a key may have been cut short, or have had one row for both `alice`
    /// and `ALICE`. So the other keys are asked for again.
    fn proves_the_rest_missing(&self, answer: &Confirmation<KeyText>) -> bool {
        self.query.is_exact || answer.existing.is_empty() && answer.unsure.is_empty()
    }

    /// Asks for keys that existed lately, one at a time, since any may just have been deleted.
    /// Returns whether one came back.
    async fn prove(&mut self) -> Result<bool, PassReason> {
        let attempts: usize = self.state.proof.begin((self.scanned_keys)());
        for _ in 0..attempts {
            let Some(key) = self.state.proof.first_key() else { break };
            match self.call(&[&key]).await {
                Ok(answer) if answer.existing.is_empty() => self.state.proof.drop_first_key(),
                Ok(_) => return Ok(true),
                Err(reason) => {
                    // The key itself may be what fails the query.
                    self.state.proof.put_first_key_last();
                    return Err(reason);
                }
            }
        }
        Ok(false)
    }

    /// Asks the query for keys that the handler has found.
    async fn compare_with_handler(&mut self) {
        self.next_comparison = Instant::now() + COMPARISON_GAP;
        let mut finds: Vec<Find> = self.state.agreement.take_pending();
        finds.truncate(self.state.settings.max_keys);
        while !finds.is_empty() {
            let asked: usize = finds.len();
            let keys: Vec<&[u8]> = finds.iter().map(|find| &*find.key).collect();
            let Ok(answer) = self.call(&keys).await else { return };
            finds.retain(|find| {
                !answer.existing.contains(&find.key) && !answer.unsure.contains(&find.key)
            });
            if self.proves_the_rest_missing(&answer) {
                break;
            }
            if finds.len() == asked {
                self.warn_of_spelling();
                return;
            }
        }
        for find in &finds {
            self.disagree(find);
        }
    }

    fn disagree(&self, find: &Find) {
        let Some(trip) = self.state.agreement.disagree(find, self.clock.now()) else { return };
        self.counters.event(Event::Disagreed);
        if !trip.is_first {
            self.counters.event(Event::WrongRejection);
        }
        if !trip.is_news {
            return;
        }
        // So that every find is compared while the keyspace pauses.
        self.state.calm.end();
        (self.query.after_disagreement)();
        tracing::warn!(
            route = find.route.map(|route| route.to_string()),
            pause_seconds = trip.pause.as_secs(),
            key = self.state.settings.key_privacy.for_log(&find.key),
            "the confirm query left out a key that the handler finds, so rejections pause; the row may \
             just have been deleted, or still be in a cache or a replica; if this repeats, the handler may \
             change the key or answer 2xx for a missing one, or the query may not see every row"
        );
    }

    /// A lone client that waits for each answer would gain nothing from a gap between calls.
    fn is_paced(&self) -> bool {
        self.requests_overlap || self.state.settings.calls_per_second.is_some()
    }

    async fn call(&mut self, keys: &[&[u8]]) -> Result<Confirmation<KeyText>, PassReason> {
        let Settings { max_keys, max_wait, calls_per_second, .. } = self.state.settings;
        if self.is_paced() && keys.len() < max_keys {
            wait_until(self.next_call).await;
        }
        let rate: u32 = calls_per_second.unwrap_or(STATEMENTS_PER_SECOND / self.query.statements);
        self.next_call = Instant::now() + Duration::from_secs(1) / rate;
        // A call that no request waits for holds up the queue all the same.
        self.state.oldest_asked.fetch_min(self.clock.now().0, Relaxed);
        self.counters.event(Event::ConfirmQuery);
        self.counters.add_many(Counter::Event(Event::ConfirmKey), keys.len() as u64);
        match timeout(max_wait, self.query.run(keys)).await {
            Ok(Ok(answer)) => {
                self.note_success(&answer.existing);
                Ok(answer)
            }
            Ok(Err(error)) => {
                self.note_failure(&self.state.settings.key_privacy.redact(error.to_string(), keys));
                Err(PassReason::ConfirmFailed)
            }
            Err(_) => {
                self.note_failure("the query took longer than `max_wait`");
                Err(PassReason::StorageSlow)
            }
        }
    }

    fn note_success(&mut self, existing: &[KeyText]) {
        if !existing.is_empty() {
            self.state.proof.succeed(existing, self.clock.now());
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
            self.next_failure_warning = Instant::now() + WARNING_GAP;
            self.owes_recovery_notice = true;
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

fn retry_gap(earlier_retries: u32) -> Duration {
    if earlier_retries < QUICK_RETRIES {
        return FIRST_RETRY_GAP;
    }
    let factor: u32 = 2_u32.saturating_pow(earlier_retries - QUICK_RETRIES + 1);
    // Jitter keeps tables that failed together from connecting together.
    LONGEST_RETRY_GAP.min(FIRST_RETRY_GAP * factor).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// `sleep_until` rounds up to a millisecond, even for a time that has come.
async fn wait_until(time: Instant) {
    if Instant::now() < time {
        sleep_until(time).await;
    }
}
