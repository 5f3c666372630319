//! Checks, where there is no confirm query: rejections that are sent to the inner service all the
//! same, to see if they are right.
//!
//! A check that finds its record makes the key a *suspect*. The read may only have been just ahead
//! of the key's announcement, so the rejection counts as wrong only if none follows.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::clock::Moment;
use crate::key::{Digest, HashedKey};
use crate::marks::Marks;
use crate::sync::lock;

pub(crate) const DEFAULT_ONE_IN: u64 = 1000;
/// The least time between two checks.
const CHECK_GAP: Duration = Duration::from_millis(100);
/// How long an announcement may come after its commit.
const ANNOUNCEMENT_TIME: Duration = Duration::from_secs(2);
/// How long a suspect waits for writes that were running when it was found.
const WRITE_TIME: Duration = Duration::from_secs(60);
const WRITE_POLL_GAP: Duration = Duration::from_millis(100);
const MAX_SUSPECTS: usize = 4096;
/// The flags of a rejected key's mark.
const NOT_CHECKED: bool = false;
const CHECKED: bool = true;

pub(crate) struct Settings {
    /// One rejection in this many is checked. With zero, none is.
    pub(crate) one_in: u64,
    /// Whether a key that is rejected again is checked.
    pub(crate) checks_repeats: bool,
}

struct Suspect {
    key: Box<[u8]>,
    digest: Digest,
    found_at: Instant,
    /// Writes with lower numbers began before the key was found.
    next_write: u64,
}

#[derive(Default)]
struct Suspects {
    oldest_first: VecDeque<Suspect>,
    /// The suspects that nobody else has announced yet. The check announces the key too, so each has
    /// the number of those announcements that are still to come.
    unannounced: HashMap<Digest, u8>,
    running_writes: BTreeSet<u64>,
    next_write: u64,
}

pub(crate) struct Checks {
    settings: Settings,
    /// The keys that were rejected lately, if repeats are checked.
    rejected: Option<Marks>,
    in_flight: AtomicBool,
    last_check: AtomicU64,
    suspects: Mutex<Suspects>,
    has_suspects: AtomicBool,
    suspect_added: Notify,
}

impl Checks {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            rejected: (settings.checks_repeats && settings.one_in > 0).then(|| Marks::new(1 << 13)),
            in_flight: AtomicBool::new(false),
            last_check: AtomicU64::new(0),
            suspects: Mutex::default(),
            has_suspects: AtomicBool::new(false),
            suspect_added: Notify::new(),
            settings,
        }
    }

    /// Begins a check of the `nth` rejection, if one is due.
    #[inline]
    pub(crate) fn begin(self: &Arc<Self>, nth: u64, key: Digest, now: Moment) -> Option<Check> {
        let gap: Duration = match self.mark_rejected(key) {
            _ if nth.is_multiple_of(self.settings.one_in) => CHECK_GAP,
            Some(NOT_CHECKED) => CHECK_GAP,
            // A dead link that is asked for all the time leaves room for keys that are not.
            Some(CHECKED) => CHECK_GAP * 2,
            None => return None,
        };
        if !self.take_turn(gap, now) {
            return None;
        }
        if let Some(rejected) = &self.rejected {
            rejected.set(key.low(), CHECKED);
        }
        Some(Check(self.clone()))
    }

    /// Returns the key's flag, if it had been rejected before.
    #[inline]
    fn mark_rejected(&self, key: Digest) -> Option<bool> {
        let rejected: &Marks = self.rejected.as_ref()?;
        let flag: Option<bool> = rejected.flag(key.low());
        if flag.is_none() {
            rejected.set(key.low(), NOT_CHECKED);
        }
        flag
    }

    /// Succeeds if no check is in flight, and the last one began at least `gap` ago.
    #[inline]
    fn take_turn(&self, gap: Duration, now: Moment) -> bool {
        let if_due = |last: u64| (now >= Moment(last).plus(gap)).then_some(now.0);
        !self.in_flight.load(Relaxed)
            && self.last_check.fetch_update(Relaxed, Relaxed, if_due).is_ok()
            && !self.in_flight.swap(true, Relaxed)
    }

    /// `own_announcements` is how often [`note_announced`](Self::note_announced) will be called because
    /// of the check itself.
    pub(crate) fn add_suspect(&self, key: HashedKey<'_>, own_announcements: u8) {
        let suspects: &mut Suspects = &mut lock(&self.suspects);
        if suspects.oldest_first.len() >= MAX_SUSPECTS {
            return;
        }
        suspects.unannounced.insert(key.digest, own_announcements);
        suspects.oldest_first.push_back(Suspect {
            key: key.bytes.into(),
            digest: key.digest,
            found_at: Instant::now(),
            next_write: suspects.next_write,
        });
        self.has_suspects.store(true, SeqCst);
        self.suspect_added.notify_one();
    }

    /// Any announcement beyond the check's own shows that the key was not forgotten.
    #[inline]
    pub(crate) fn note_announced(&self, key: Digest) {
        if !self.has_suspects.load(SeqCst) {
            return;
        }
        let suspects: &mut Suspects = &mut lock(&self.suspects);
        if let Some(own_announcements) = suspects.unannounced.remove(&key)
            && own_announcements > 0
        {
            suspects.unannounced.insert(key, own_announcements - 1);
        }
    }

    /// A write that will announce its key, however long after its commit it ends.
    pub(crate) fn write_began(self: &Arc<Self>) -> RunningWrite {
        let suspects: &mut Suspects = &mut lock(&self.suspects);
        let number: u64 = suspects.next_write;
        suspects.next_write += 1;
        suspects.running_writes.insert(number);
        RunningWrite { checks: self.clone(), number }
    }

    /// Returns the next suspect that nobody announced in time.
    pub(crate) async fn next_unannounced(&self) -> Box<[u8]> {
        loop {
            let Some(found_at) = self.oldest_found_at() else {
                self.suspect_added.notified().await;
                continue;
            };
            sleep_until(found_at + ANNOUNCEMENT_TIME).await;
            while self.may_oldest_be_written() && found_at.elapsed() < WRITE_TIME {
                sleep(WRITE_POLL_GAP).await;
            }
            let suspects: &mut Suspects = &mut lock(&self.suspects);
            let Some(oldest) = suspects.oldest_first.pop_front() else { continue };
            self.has_suspects.store(!suspects.oldest_first.is_empty(), SeqCst);
            if suspects.unannounced.remove(&oldest.digest).is_some() {
                return oldest.key;
            }
        }
    }

    fn oldest_found_at(&self) -> Option<Instant> {
        Some(lock(&self.suspects).oldest_first.front()?.found_at)
    }

    /// Whether a write that began before the oldest suspect was found is still running.
    fn may_oldest_be_written(&self) -> bool {
        let suspects: &Suspects = &lock(&self.suspects);
        let Some(oldest) = suspects.oldest_first.front() else { return false };
        suspects.running_writes.first().is_some_and(|&number| number < oldest.next_write)
    }
}

/// The one check that may be in flight.
pub(crate) struct Check(Arc<Checks>);

impl Drop for Check {
    fn drop(&mut self) {
        self.0.in_flight.store(false, Relaxed);
    }
}

/// While this lives, the suspects that were found after it began wait for it.
pub(crate) struct RunningWrite {
    checks: Arc<Checks>,
    number: u64,
}

impl Drop for RunningWrite {
    fn drop(&mut self) {
        lock(&self.checks.suspects).running_writes.remove(&self.number);
    }
}
