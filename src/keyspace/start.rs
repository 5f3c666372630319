//! Checks the settings, makes the parts and starts their tasks.

use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use siphasher::sip128::SipHasher13;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::builder::KeyspaceBuilder;
use super::handle::{Keyspace, Running};
use super::peers::FeedPeers;
use super::state::{KeyspaceKind, KeyspaceState, Stored};
use super::unannounced::count_wrong_rejections;
use crate::checks::{self, Checks};
use crate::clock::Clock;
use crate::confirm::state::{self as confirm, ConfirmState};
use crate::confirm::task::Confirmer;
use crate::counters::Counters;
use crate::error::ConfigError;
use crate::feed::follow::Follower;
use crate::feed::{Action, Change, Member};
use crate::filter::config::Filter;
use crate::filter::rebuild::context::Context;
use crate::filter::rebuild::task::{Plan, keep_current};
use crate::filter::state::Environment;
use crate::key::{Key, secret_seed};
use crate::key_privacy::KeyPrivacy;
use crate::limit::Limit;
use crate::negative::store::NegativeStore;
use crate::observe::alarm::Alarm;
use crate::observe::observer::{Observer, TICK};

const FEED_TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(10);

impl<K: Key> KeyspaceBuilder<K> {
    fn check(&self) -> Result<Handle, ConfigError> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let valid = (1..=64).contains(&self.name.len()) && self.name.bytes().all(plain);
        ConfigError::unless(valid, "name", "must be 1 to 64 letters, digits, `_`, `-` or `.`")?;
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
    /// # Errors
    ///
    /// If a setting is out of range, two settings do not go together, or there is no tokio runtime
    /// with timers. A runtime without timers is found by catching tokio's panic, whose message is
    /// printed.
    pub fn start(self) -> Result<Keyspace<K>, ConfigError> {
        let runtime = self.check()?;
        let seed = || secret_seed().map_err(|error| ConfigError::new("runtime", error));
        let (name, clock) = (Arc::<str>::from(self.name), Clock::start());
        let counters = Arc::new(Counters::default());
        let key_privacy: Arc<KeyPrivacy> = Arc::new(KeyPrivacy::new(self.log_keys));
        let environment = Environment {
            keyspace: name.clone(),
            clock,
            counters: counters.clone(),
            hold_off: self.negative.hold_off,
            has_feed: self.feed.is_some(),
            has_confirm: self.confirm.is_some(),
        };
        let check_one_in = self.filter.as_ref().and_then(|filter| filter.check_one_in);
        let checks = checks::Settings {
            one_in: check_one_in.unwrap_or(checks::DEFAULT_ONE_IN),
            repeats: self.filter.as_ref().map(Filter::is_announced_and_scanned)
                == Some((true, true)),
        };
        let (filter, plan) =
            self.filter.map(|filter| filter.build(environment)).transpose()?.unzip();
        let filter = filter.map(Arc::new);
        let observer = Observer::new(self.window, self.negative.lifetime, clock, counters.clone());

        let (mut confirmer, mut follower) = (None, None);
        let kind = if let Some(query) = self.confirm {
            let (state, queue) = ConfirmState::new(confirm::Settings {
                calls_per_second: self.confirms_per_second,
                max_keys: self.max_confirm_keys,
                max_wait: self.negative.max_wait,
                has_checks: checks.one_in > 0,
                key_privacy: key_privacy.clone(),
            });
            let (state, filter) = (Arc::new(state), filter.clone());
            let scanned =
                Box::new(move || filter.iter().flat_map(|filter| filter.sample()).collect());
            confirmer =
                Some(Confirmer::new(state.clone(), queue, query, scanned, clock, counters.clone()));
            KeyspaceKind::Confirmed(state)
        } else {
            let id = format!("{:032x}", u128::from_le_bytes(seed()?));
            let member = Member::new(&name, &K::kind(), &id, self.feed_settings.timeout);
            follower = self
                .feed
                .map(|log| Follower::new(log, member, self.feed_settings, counters.clone()));
            KeyspaceKind::Stored(Stored {
                negative: Arc::new(NegativeStore::new(self.negative)?),
                feed: follower.as_ref().map(|follower| follower.feed.clone()),
                checks: Arc::new(Checks::new(checks)),
                new_urls_found: Default::default(),
            })
        };
        let state = Arc::new(KeyspaceState {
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
        let _tasks = spawn_tasks(&state, plan, confirmer, follower, self.alarm);
        Ok(Keyspace::new(Running { state, runtime, _tasks }))
    }
}

fn spawn_tasks(
    state: &Arc<KeyspaceState>,
    plan: Option<Plan>,
    confirmer: Option<Confirmer>,
    follower: Option<Follower>,
    alarm: Alarm,
) -> JoinSet<()> {
    // At the highest level, so that a warning names its keyspace whatever is filtered out.
    let span = tracing::error_span!(parent: None, "keyspace", name = &*state.name);
    let mut tasks = JoinSet::new();
    let mut spawn = |task: BoxFuture<'static, ()>| drop(tasks.spawn(task.instrument(span.clone())));

    let observed = state.clone();
    spawn(Box::pin(async move {
        let after_tick = || {
            observed.tick();
            #[cfg(feature = "metrics")]
            super::metrics::export(&observed);
        };
        observed.observer.run(&observed.name, alarm, || observed.guards(), after_tick).await;
    }));
    spawn(Box::pin(count_wrong_rejections(state.clone())));
    spawn(Box::pin(state.limit.clone().run()));
    if let Some(confirmer) = confirmer {
        spawn(Box::pin(confirmer.run()));
    }
    if let Some((filter, plan)) = state.filter.clone().zip(plan) {
        let peers = state.feed().cloned().map(|feed| {
            Box::new(FeedPeers { feed, filter: filter.clone(), hasher: state.hasher }) as _
        });
        let state = state.clone();
        let forget_absences = Box::new(move || state.apply(Action::Clear, [], Duration::ZERO));
        spawn(Box::pin(keep_current(Context { filter, peers, forget_absences }, plan)));
    }
    if let Some(follower) = follower {
        spawn(Box::pin(follower.feed.clone().send_queued()));
        let state = state.clone();
        let apply = move |change: &Change| {
            state.apply(change.action, change.keys.iter().map(Vec::as_slice), change.hold)
        };
        spawn(Box::pin(follower.run(apply)));
    }
    tasks
}
