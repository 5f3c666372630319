use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use siphasher::sip128::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::core::{Core, Peers};
use super::monitor::{Monitor, TICK, monitor};
use super::upkeep::{Rebuilds, keep_filter, poll_highest_id};
use super::{Keyspace, Running, follow::follow};
use crate::absences::{Absences, Settings};
use crate::clock::Clock;
use crate::error::ConfigError;
use crate::feed::lease::Lease;
use crate::feed::outbox::Outbox;
use crate::feed::{ChangeFeed, Member};
use crate::filter::config::Filter;
use crate::key::{Key, secret_seed};
use crate::outcome::AlarmState;
use crate::stats::Stats;
use crate::stats::alarm::Alarm;
use crate::sync::Once;

/// Redis times a blocking read in tenths of a second, so a shorter lease could not be kept.
const MIN_LEASE: Duration = Duration::from_millis(500);
const MAX_LEASE: Duration = Duration::from_secs(60);

/// The settings of a [`Keyspace`]. They are checked by [`start`](Self::start).
#[must_use = "call `start`"]
pub struct KeyspaceBuilder<K> {
    name: String,
    negative: Settings,
    filter: Option<Filter<K>>,
    feed: Option<Box<dyn ChangeFeed>>,
    lease: Duration,
    keep_rejecting: bool,
    max_stagger: Duration,
    window: Duration,
    alarm: Alarm,
    log_keys: bool,
}

impl<K: Key> KeyspaceBuilder<K> {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            negative: Settings::default(),
            filter: None,
            feed: None,
            lease: Duration::from_secs(1),
            keep_rejecting: false,
            max_stagger: Duration::from_secs(600),
            window: Duration::from_secs(60),
            alarm: Alarm::default(),
            log_keys: false,
        }
    }

    /// How long a "not found" is remembered. A hit does not extend it. The default is 60 s.
    pub fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.negative.ttl = ttl;
        self
    }

    /// The most by which an entry's lifetime is shortened at random, so that entries made together
    /// do not expire together. The default is 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.negative.jitter = share;
        self
    }

    /// The memory that negative entries may take. The default is 32 MiB.
    pub fn negative_max_bytes(mut self, bytes: u64) -> Self {
        self.negative.max_bytes = bytes;
        self
    }

    /// How long after a change no absence is stored for its keys. Set it above the lag of any
    /// replica that lookups or scans read; the first scan waits this long too. The default is zero.
    pub fn hold_off(mut self, hold_off: Duration) -> Self {
        self.negative.hold_off = hold_off;
        self
    }

    /// How long a request waits for another's lookup of its key. The default is 2 s.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.negative.max_wait = max_wait;
        self
    }

    /// The filter that [`BloomGuardLayer`](crate::BloomGuardLayer) consults.
    pub fn filter(self, filter: Filter<K>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Shares changes with every keyspace of this name on the same feed.
    pub fn feed(self, feed: impl ChangeFeed) -> Self {
        Self { feed: Some(Box::new(feed)), ..self }
    }

    /// How long an instance goes on answering after it last read the feed, and so the longest that
    /// a lost instance delays a write. It must be the same on every instance. The default is 1 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Goes on answering "not found" while the feed cannot be read. Storage stays protected, but
    /// **keys created elsewhere stay hidden here** until the feed is back.
    pub fn keep_rejecting_without_lease(self) -> Self {
        Self { keep_rejecting: true, ..self }
    }

    /// The longest that a rebuild waits for other instances on the feed to finish theirs. The
    /// default is 10 minutes.
    pub fn max_stagger(self, max_stagger: Duration) -> Self {
        Self { max_stagger, ..self }
    }

    /// The length of the sliding window for rates and the alarm. The default is 60 s.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// When to raise the alarm. The default is an empty-hit ratio of 0.2.
    pub fn alarm(self, alarm: Alarm) -> Self {
        Self { alarm, ..self }
    }

    /// Names the key, escaped and cut short, in the warning about a wrong rejection.
    pub fn log_keys(self) -> Self {
        Self { log_keys: true, ..self }
    }

    fn check(&self) -> Result<Handle, ConfigError> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let valid = (1..=64).contains(&self.name.len()) && self.name.bytes().all(plain);
        ConfigError::unless(valid, "name", "must be 1 to 64 letters, digits, `_`, `-` or `.`")?;
        ConfigError::unless(
            (MIN_LEASE..=MAX_LEASE).contains(&self.lease),
            "lease",
            "must be from 500 ms to 60 s",
        )?;
        ConfigError::unless(self.window >= TICK, "window", "must be a second or more")?;
        self.alarm.check()?;
        let runtime = Handle::try_current()
            .map_err(|_| ConfigError::new("runtime", "call `start` inside a tokio runtime"))?;
        // tokio has no other way to ask.
        let has_timers = catch_unwind(|| drop(tokio::time::sleep(TICK))).is_ok();
        ConfigError::unless(has_timers, "runtime", "the tokio runtime needs `enable_time`")?;
        Ok(runtime)
    }

    /// Starts the keyspace on the current tokio runtime. A filter loads in the background, and
    /// requests pass through until it has.
    ///
    /// A runtime without timers is found by catching tokio's panic, whose message is printed.
    pub fn start(self) -> Result<Keyspace<K>, ConfigError> {
        let runtime = self.check()?;
        let seed = || secret_seed().map_err(|error| ConfigError::new("runtime", error));
        let clock = Clock::start();
        let absences = Absences::new(self.negative)?;
        let filter = self.filter.map(|filter| filter.build(&self.name, clock, self.feed.is_some()));
        let (filter, plan) = filter.transpose()?.unzip();
        let id = format!("{:032x}", u128::from_le_bytes(seed()?));
        let member =
            Member { keyspace: self.name.clone(), key_kind: K::kind(), id, lease: self.lease };
        let peers = self.feed.map(|feed| Peers {
            outbox: Arc::new(Outbox::new(feed, member)),
            lease: Lease::new(self.lease, self.keep_rejecting),
            position: watch::Sender::new(None),
            max_stagger: self.max_stagger,
        });
        let core = Arc::new(Core {
            name: self.name.into(),
            is_key: K::is_encoding,
            hasher: SipHasher13::new_with_key(&seed()?),
            monitor: Mutex::new(Monitor::new(self.window, absences.settings.ttl, clock.now())),
            rebuilds: Rebuilds::new(plan.as_ref().is_some_and(|plan| plan.scan.is_some())),
            stats: Stats::new(),
            alarm: watch::Sender::new(AlarmState::Quiet),
            readied: Notify::new(),
            log_keys: self.log_keys,
            counted: Once::default(),
            warned_of_uncounted: Once::default(),
            clock,
            runtime,
            absences,
            filter,
            peers,
        });

        // At the highest level, so that a warning names its keyspace whatever is filtered out.
        let span = tracing::error_span!(parent: None, "keyspace", name = &*core.name);
        let mut tasks = JoinSet::new();
        tasks.spawn(monitor(core.clone(), self.alarm).instrument(span.clone()));
        if let Some(plan) = plan {
            tasks.spawn(poll_highest_id(core.clone()).instrument(span.clone()));
            tasks.spawn(keep_filter(core.clone(), plan).instrument(span.clone()));
        }
        if let Some(peers) = &core.peers {
            tasks.spawn(follow(core.clone()).instrument(span.clone()));
            tasks.spawn(peers.outbox.clone().run().instrument(span));
        }
        Ok(Keyspace::new(Running { core, _tasks: tasks }))
    }
}

impl<K> fmt::Debug for KeyspaceBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyspaceBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
