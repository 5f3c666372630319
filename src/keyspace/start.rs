//! Validates the settings, makes the parts and starts their tasks.

use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use siphasher::sip128::SipHasher13;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::builder::KeyspaceBuilder;
use super::handle::{Keyspace, Running};
use super::peers::FeedPeers;
use super::state::{KeyspaceKind, KeyspaceState, Stored};
use super::unannounced::count_wrong_rejections;
use crate::checks::{self, Checks};
use crate::clock::Clock;
use crate::confirm::state::{self as confirm, ConfirmState};
use crate::confirm::task::{Confirmer, ScannedKeys};
use crate::counters::Counters;
use crate::error::ConfigError;
use crate::feed::follow::Follower;
use crate::feed::{Action, Change, Member};
use crate::filter::rebuild::context::{Context, Peers};
use crate::filter::rebuild::task::{Plan, keep_current};
use crate::filter::state::{Environment, FilterState};
use crate::key::{Key, secret_seed};
use crate::key_privacy::KeyPrivacy;
use crate::limit::Limit;
use crate::negative::store::NegativeStore;
use crate::observe::alarm::Alarm;
use crate::observe::observer::{Observer, TICK};

const FEED_TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(10);

impl<K: Key> KeyspaceBuilder<K> {
    fn validate(&self) -> Result<Handle, ConfigError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let is_name_valid: bool =
            (1..=64).contains(&self.name.len()) && self.name.bytes().all(is_allowed);
        ConfigError::unless(
            is_name_valid,
            "name",
            "must be 1 to 64 letters, digits, `_`, `-` or `.`",
        )?;
        ConfigError::unless(
            FEED_TIMEOUTS.contains(&self.feed_settings.timeout),
            "feed_timeout",
            "must be from 50 ms to 10 s",
        )?;
        ConfigError::unless(self.window >= TICK, "window", "must be a second or more")?;
        ConfigError::unless(
            self.confirms_per_second != Some(0),
            "confirms_per_second",
            "must be 1 or more",
        )?;
        ConfigError::unless(
            self.confirm.is_none() || self.feed.is_none(),
            "feed",
            "a confirm query already finds the keys that other instances create, so remove the feed",
        )?;
        ConfigError::unless(self.max_confirm_keys > 0, "max_confirm_keys", "must be 1 or more")?;
        self.negative.check()?;
        self.alarm.check()?;
        let runtime: Handle = Handle::try_current()
            .map_err(|_| ConfigError::new("runtime", "call `start` inside a tokio runtime"))?;
        // tokio has no other way to ask.
        let has_timers: bool = catch_unwind(|| drop(tokio::time::sleep(TICK))).is_ok();
        ConfigError::unless(has_timers, "runtime", "the tokio runtime needs `enable_time`")?;
        Ok(runtime)
    }

    fn check_settings(&self) -> checks::Settings {
        let Some(filter) = &self.filter else {
            return checks::Settings { one_in: checks::DEFAULT_ONE_IN, checks_repeats: false };
        };
        checks::Settings {
            one_in: filter.check_one_in.unwrap_or(checks::DEFAULT_ONE_IN),
            checks_repeats: filter.is_announced_and_scanned() == (true, true),
        }
    }

    /// Starts the keyspace on the current tokio runtime. A filter loads in the background, and
    /// requests pass through until it has.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, two settings do not go together, or there is no tokio runtime
    /// with timers. A runtime without timers is found by catching tokio's panic, whose message is
    /// printed.
    pub fn start(self) -> Result<Keyspace<K>, ConfigError> {
        let runtime: Handle = self.validate()?;
        let check_settings: checks::Settings = self.check_settings();
        let name: Arc<str> = Arc::from(self.name);
        let clock: Clock = Clock::start();
        let counters: Arc<Counters> = Arc::default();
        let key_privacy: Arc<KeyPrivacy> = Arc::new(KeyPrivacy::new(self.log_keys));
        let observer: Observer =
            Observer::new(self.window, self.negative.lifetime, clock, counters.clone());
        let mut tasks: Tasks =
            Tasks { alarm: self.alarm, rebuilds: None, confirmer: None, follower: None };

        let mut filter: Option<Arc<FilterState>> = None;
        if let Some(settings) = self.filter {
            let (built, plan) = settings.build(Environment {
                keyspace: name.clone(),
                clock,
                counters: counters.clone(),
                hold_off: self.negative.hold_off,
                has_feed: self.feed.is_some(),
                has_confirm: self.confirm.is_some(),
            })?;
            filter = Some(Arc::new(built));
            tasks.rebuilds = Some(plan);
        }

        let kind: KeyspaceKind = if let Some(query) = self.confirm {
            let (confirm, queue) = ConfirmState::new(confirm::Settings {
                calls_per_second: self.confirms_per_second,
                max_keys: self.max_confirm_keys,
                max_wait: self.negative.max_wait,
                has_checks: check_settings.one_in > 0,
                key_privacy: key_privacy.clone(),
            });
            let confirm: Arc<ConfirmState> = Arc::new(confirm);
            let scanned: ScannedKeys = scanned_keys(filter.clone());
            tasks.confirmer = Some(Confirmer::new(
                confirm.clone(),
                queue,
                query,
                scanned,
                clock,
                counters.clone(),
            ));
            KeyspaceKind::Confirmed(confirm)
        } else {
            if let Some(feed) = self.feed {
                let id: String = format!("{:032x}", u128::from_le_bytes(seed()?));
                let member: Member =
                    Member::new(&name, &K::kind(), &id, self.feed_settings.timeout);
                tasks.follower =
                    Some(Follower::new(feed, member, self.feed_settings, counters.clone()));
            }
            KeyspaceKind::Stored(Stored {
                negative: Arc::new(NegativeStore::new(self.negative)?),
                feed: tasks.follower.as_ref().map(|follower| follower.feed.clone()),
                checks: Arc::new(Checks::new(check_settings)),
                new_urls_found: Default::default(),
            })
        };
        let state: Arc<KeyspaceState> = Arc::new(KeyspaceState {
            hasher: SipHasher13::new_with_key(&seed()?),
            limit: Arc::new(Limit::new(self.limit, clock, counters.clone())?),
            mounted: Default::default(),
            found_lately: Default::default(),
            mode: (self.mode as usize).into(),
            key_privacy,
            name,
            clock,
            counters,
            kind,
            filter,
            observer,
        });
        let _tasks: JoinSet<()> = tasks.spawn(&state);
        Ok(Keyspace::new(Running { state, runtime, _tasks }))
    }
}

fn seed() -> Result<[u8; 16], ConfigError> {
    secret_seed().map_err(|error| ConfigError::new("runtime", error))
}

fn scanned_keys(filter: Option<Arc<FilterState>>) -> ScannedKeys {
    Box::new(move || match &filter {
        Some(filter) => filter.sample(),
        None => Vec::new(),
    })
}

/// What the background tasks own, and do not share with requests.
struct Tasks {
    alarm: Alarm,
    rebuilds: Option<Plan>,
    confirmer: Option<Confirmer>,
    follower: Option<Follower>,
}

impl Tasks {
    fn spawn(self, state: &Arc<KeyspaceState>) -> JoinSet<()> {
        // At the highest level, so that a warning names its keyspace whatever is filtered out.
        let span: Span = tracing::error_span!(parent: None, "keyspace", name = &*state.name);
        let mut tasks: JoinSet<()> = JoinSet::new();
        let mut spawn = |task: BoxFuture<'static, ()>| {
            tasks.spawn(task.instrument(span.clone()));
        };

        spawn(Box::pin(observe(state.clone(), self.alarm)));
        spawn(Box::pin(count_wrong_rejections(state.clone())));
        spawn(Box::pin(state.limit.clone().run()));
        if let Some(confirmer) = self.confirmer {
            spawn(Box::pin(confirmer.run()));
        }
        if let Some(filter) = &state.filter
            && let Some(plan) = self.rebuilds
        {
            spawn(Box::pin(keep_current(rebuild_context(state.clone(), filter.clone()), plan)));
        }
        if let Some(follower) = self.follower {
            spawn(Box::pin(follower.feed.clone().send_queued()));
            let state: Arc<KeyspaceState> = state.clone();
            let apply = move |change: &Change| {
                state.apply(change.action, change.keys.iter().map(Vec::as_slice), change.hold)
            };
            spawn(Box::pin(follower.run(apply)));
        }
        tasks
    }
}

/// The observer ticks once a second, and so keeps time for the rest of the keyspace too.
async fn observe(state: Arc<KeyspaceState>, alarm: Alarm) {
    let after_tick = || {
        state.tick();
        #[cfg(feature = "metrics")]
        super::metrics::export(&state);
    };
    state.observer.run(&state.name, alarm, || state.guards(), after_tick).await;
}

fn rebuild_context(state: Arc<KeyspaceState>, filter: Arc<FilterState>) -> Context {
    let mut peers: Option<Box<dyn Peers>> = None;
    if let Some(feed) = state.feed() {
        let feed_peers: FeedPeers =
            FeedPeers { feed: feed.clone(), filter: filter.clone(), hasher: state.hasher };
        peers = Some(Box::new(feed_peers));
    }
    let forget_absences = Box::new(move || state.apply(Action::Clear, [], Duration::ZERO));
    Context { filter, peers, forget_absences }
}
