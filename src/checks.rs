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
const CHECK_GAP: Duration = Duration::from_millis(100);
/// How long an announcement may come after its commit.
const ANNOUNCEMENT_TIME: Duration = Duration::from_secs(2);
/// How long a suspect waits for writes that were running when it was found.
const WRITE_TIME: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 4096;
/// The flags of a rejected key's mark.
const NOT_CHECKED: bool = false;
const CHECKED: bool = true;

pub(crate) struct Settings {
    pub(crate) one_in: u64,
    /// Whether a key that is rejected again is checked.
    pub(crate) repeats: bool,
}

struct Suspect {
    key: Box<[u8]>,
    digest: Digest,
    found: Instant,
    /// Writes with lower numbers began before the key was found.
    next_write: u64,
}

#[derive(Default)]
struct Suspects {
    oldest_first: VecDeque<Suspect>,
    /// For each suspect, the announcements still to come that are the check's own.
    own_announcements: HashMap<Digest, u8>,
    running_writes: BTreeSet<u64>,
    next_write: u64,
}

pub(crate) struct Checks {
    settings: Settings,
    rejected: Option<Marks>,
    in_flight: AtomicBool,
    last_check: AtomicU64,
    suspects: Mutex<Suspects>,
    has_suspects: AtomicBool,
    suspected: Notify,
}

impl Checks {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            rejected: (settings.repeats && settings.one_in > 0).then(|| Marks::new(1 << 13)),
            in_flight: AtomicBool::new(false),
            last_check: AtomicU64::new(0),
            suspects: Mutex::default(),
            has_suspects: AtomicBool::new(false),
            suspected: Notify::new(),
            settings,
        }
    }

    /// Begins a check of the `nth` rejection, if one is due.
    #[inline]
    pub(crate) fn begin(self: &Arc<Self>, nth: u64, key: Digest, now: Moment) -> Option<Check> {
        let mark = self.rejected.as_ref().and_then(|rejected| {
            let mark = rejected.flag(key.low());
            if mark.is_none() {
                rejected.set(key.low(), NOT_CHECKED);
            }
            mark
        });
        let gap = match mark {
            _ if nth.is_multiple_of(self.settings.one_in) => CHECK_GAP,
            Some(NOT_CHECKED) => CHECK_GAP,
            // A dead link that is asked for all the time leaves room for keys that are not.
            Some(_) => CHECK_GAP * 2,
            None => return None,
        };
        let take_turn = |last| (now >= Moment(last).plus(gap)).then_some(now.0);
        let is_due = !self.in_flight.load(Relaxed)
            && self.last_check.fetch_update(Relaxed, Relaxed, take_turn).is_ok()
            && !self.in_flight.swap(true, Relaxed);
        is_due.then(|| {
            self.rejected.iter().for_each(|rejected| rejected.set(key.low(), CHECKED));
            Check(self.clone())
        })
    }

    /// `own_announcements` is how often [`note_announced`](Self::note_announced) will be called because of the check.
    pub(crate) fn suspect(&self, key: HashedKey<'_>, own_announcements: u8) {
        let suspects = &mut *lock(&self.suspects);
        if suspects.oldest_first.len() < MAX_SUSPECTS {
            let (digest, next_write) = (key.digest, suspects.next_write);
            *suspects.own_announcements.entry(digest).or_default() = own_announcements;
            suspects.oldest_first.push_back(Suspect {
                key: key.bytes.into(),
                digest,
                found: Instant::now(),
                next_write,
            });
            self.has_suspects.store(true, SeqCst);
            self.suspected.notify_one();
        }
    }

    /// The key was announced.
    #[inline]
    pub(crate) fn note_announced(&self, key: Digest) {
        if self.has_suspects.load(SeqCst) {
            let own = &mut lock(&self.suspects).own_announcements;
            if let Some(left) = own.remove(&key).and_then(|left| left.checked_sub(1)) {
                own.insert(key, left);
            }
        }
    }

    /// A write that will announce its key, however long after its commit it ends.
    pub(crate) fn write_began(self: &Arc<Self>) -> RunningWrite {
        let suspects = &mut *lock(&self.suspects);
        suspects.running_writes.insert(suspects.next_write);
        suspects.next_write += 1;
        RunningWrite(self.clone(), suspects.next_write - 1)
    }

    /// Returns the next suspect that nobody announced in time.
    pub(crate) async fn next_unannounced(&self) -> Box<[u8]> {
        loop {
            let first = lock(&self.suspects)
                .oldest_first
                .front()
                .map(|first| (first.found, first.next_write));
            let Some((found, next_write)) = first else {
                self.suspected.notified().await;
                continue;
            };
            sleep_until(found + ANNOUNCEMENT_TIME).await;
            let is_writing =
                || lock(&self.suspects).running_writes.range(..next_write).next().is_some();
            while is_writing() && found.elapsed() < WRITE_TIME {
                sleep(CHECK_GAP).await;
            }
            let suspects = &mut *lock(&self.suspects);
            let suspect = suspects.oldest_first.pop_front();
            self.has_suspects.store(!suspects.oldest_first.is_empty(), SeqCst);
            if let Some(suspect) = suspect
                .filter(|suspect| suspects.own_announcements.remove(&suspect.digest).is_some())
            {
                return suspect.key;
            }
        }
    }
}

/// The one check that may be in flight.
pub(crate) struct Check(Arc<Checks>);

impl Drop for Check {
    fn drop(&mut self) {
        self.0.in_flight.store(false, Relaxed);
    }
}

pub(crate) struct RunningWrite(Arc<Checks>, u64);

impl Drop for RunningWrite {
    fn drop(&mut self) {
        lock(&self.0.suspects).running_writes.remove(&self.1);
    }
}
