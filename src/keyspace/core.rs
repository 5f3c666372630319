//! The state that a keyspace's handles, layers and background tasks share. It has no key type.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use siphasher::sip128::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::monitor::Monitor;
use super::upkeep::Rebuilds;
use crate::absences::Absences;
use crate::clock::{Clock, Moment};
use crate::feed::Action;
use crate::feed::lease::Lease;
use crate::feed::outbox::Outbox;
use crate::filter::{Arrivals, FilterState};
use crate::key::{Digest, MAX_KEY_BYTES};
use crate::outcome::{AlarmState, PassReason};
use crate::stats::missing::shown;
use crate::stats::{Event, Stats};
use crate::sync::Once;

/// How far behind a replica that is scanned may be, besides the hold-off.
const SCAN_LAG: Duration = Duration::from_secs(60);

pub(crate) struct Peers {
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) lease: Lease,
    /// What this instance has applied; `None` until the feed is first reached.
    pub(crate) position: watch::Sender<Option<String>>,
    pub(crate) max_stagger: Duration,
}

pub(crate) struct Core {
    pub(crate) name: Arc<str>,
    pub(crate) is_key: fn(&[u8]) -> bool,
    pub(crate) hasher: SipHasher13,
    pub(crate) clock: Clock,
    pub(crate) runtime: Handle,
    pub(crate) absences: Absences,
    pub(crate) filter: Option<FilterState>,
    pub(crate) rebuilds: Rebuilds,
    pub(crate) peers: Option<Peers>,
    pub(crate) stats: Stats,
    pub(crate) monitor: Mutex<Monitor>,
    pub(crate) alarm: watch::Sender<AlarmState>,
    /// Rung when the keyspace may have become ready.
    pub(crate) readied: Notify,
    pub(crate) log_keys: bool,
    /// Spent when a `HitRateLayer` is made.
    pub(crate) counted: Once,
    pub(crate) warned_of_uncounted: Once,
}

/// The key of a read, with what every layer would otherwise work out again.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'k> {
    pub(crate) key: &'k [u8],
    pub(crate) digest: Digest,
    pub(crate) now: Moment,
}

impl Core {
    #[inline]
    pub(crate) fn subject<'k>(&self, key: &'k [u8]) -> Subject<'k> {
        Subject { key, now: self.clock.now(), digest: self.digest(key) }
    }

    #[inline]
    pub(crate) fn digest(&self, key: &[u8]) -> Digest {
        Digest::of(&self.hasher, key)
    }

    #[inline]
    fn is_caught_up(&self, now: Moment) -> Result<(), PassReason> {
        let held = self.peers.as_ref().is_none_or(|peers| peers.lease.is_held(now));
        if held { Ok(()) } else { Err(PassReason::FeedBehind) }
    }

    /// Whether this instance may answer for the key. Ask before reading any other state: a lease
    /// vouches only for what was applied before it.
    #[inline]
    pub(crate) fn may_answer(
        &self,
        Subject { key, now, .. }: Subject<'_>,
    ) -> Result<(), PassReason> {
        if key.len() > MAX_KEY_BYTES { Err(PassReason::KeyTooLong) } else { self.is_caught_up(now) }
    }

    /// `Ok(true)` if the filter knows that the key is absent.
    #[inline]
    pub(crate) fn lacks(
        &self,
        filter: &FilterState,
        subject: Subject<'_>,
    ) -> Result<bool, PassReason> {
        self.may_answer(subject)?;
        filter.lacks(subject.key, subject.digest, subject.now)
    }

    pub(crate) fn readiness(&self) -> Result<(), PassReason> {
        let now = self.clock.now();
        self.is_caught_up(now)?;
        self.filter.as_ref().map_or(Ok(()), |filter| filter.readiness(now))
    }

    pub(crate) fn scan_lag(&self) -> Duration {
        SCAN_LAG.saturating_add(self.absences.settings.hold_off)
    }

    /// Makes a change, from here or from a peer, take effect in this process.
    pub(crate) fn apply<'k>(
        &self,
        action: Action,
        keys: impl IntoIterator<Item = &'k [u8]>,
        hold: Duration,
    ) {
        let now = self.clock.now();
        match action {
            Action::Created | Action::Invalidate => {
                for key in keys {
                    let key = self.digest(key);
                    if let (Action::Created, Some(filter)) = (action, &self.filter) {
                        filter.admit(key);
                    }
                    self.absences.invalidate(Some(key), hold, now);
                }
            }
            Action::Clear => self.absences.invalidate(None, hold, now),
            Action::Resync => {
                self.absences.invalidate(None, hold, now);
                self.stand_down();
            }
        }
    }

    fn stand_down(&self) {
        if let Some(filter) = &self.filter {
            filter.doubt();
            self.rebuilds.doubted.notify_one();
        }
    }

    /// The inner service found a key that the filter lacked.
    pub(crate) fn found_despite(&self, filter: &FilterState, key: &[u8]) {
        // A key announced while the request ran was no mistake.
        if self.lacks(filter, self.subject(key)) != Ok(true) {
            return;
        }
        self.stats.event(Event::WrongRejection);
        if matches!(filter.arrivals, Arrivals::AtRebuild) {
            return;
        }
        self.apply(Action::Created, [key], Duration::ZERO);
        if filter.checks.cooled_down(self.clock.now()) {
            self.stand_down();
            tracing::warn!(
                keyspace = %self.name,
                key = self.log_keys.then(|| shown(key)),
                "the filter lacked a key that exists, and stands down until it is rebuilt; \
                 some writer does not call `created`, or the scan leaves keys out"
            );
        }
    }
}
