//! The settings of a keyspace.

use std::fmt;
use std::time::Duration;

use futures::TryFutureExt;

use super::handle::Keyspace;
use crate::confirm::query::{Confirmation, Query};
use crate::error::BoxError;
use crate::feed::{ChangeFeed, connection};
use crate::filter::config::Filter;
use crate::key::{DecodeKey, Key};
use crate::lifetime::Lifetime;
use crate::limit;
use crate::negative::store;
use crate::observe::alarm::Alarm;
use crate::outcome::Mode;

/// The settings of a [`Keyspace`]. Most programs need only [`confirm`](Self::confirm) and
/// [`filter`](Self::filter). [`start`](Self::start) validates the settings and returns the keyspace.
#[must_use = "call `start`"]
pub struct KeyspaceBuilder<K> {
    pub(super) name: String,
    pub(super) negative: store::Settings,
    pub(super) filter: Option<Filter<K>>,
    pub(super) feed: Option<Box<dyn ChangeFeed>>,
    pub(super) feed_settings: connection::Settings,
    pub(super) window: Duration,
    pub(super) alarm: Alarm,
    pub(super) log_keys: bool,
    pub(super) confirm: Option<Query>,
    pub(super) confirms_per_second: Option<u32>,
    pub(super) max_confirm_keys: usize,
    pub(super) limit: limit::Settings,
    pub(super) mode: Mode,
}

impl<K> Keyspace<K> {
    /// Begins a keyspace. The name is 1 to 64 letters, digits, `_`, `-` or `.`. It labels logs and
    /// metrics, and instances that share a snapshot or a feed must use the same one.
    pub fn builder(name: impl Into<String>) -> KeyspaceBuilder<K>
    where
        // On the `impl`, this bound would lose the error message of `Key`.
        K: Key,
    {
        KeyspaceBuilder {
            name: name.into(),
            negative: store::Settings::default(),
            filter: None,
            feed: None,
            feed_settings: connection::Settings {
                timeout: Duration::from_millis(500),
                keep_rejecting: false,
                max_stagger: Duration::from_secs(600),
                is_key: K::is_encoding,
            },
            window: Duration::from_secs(60),
            alarm: Alarm::default(),
            log_keys: false,
            confirm: None,
            confirms_per_second: None,
            max_confirm_keys: 1000,
            limit: limit::Settings { is_enabled: true, misses_per_second: None },
            mode: Mode::Enforce,
        }
    }
}

impl<K: Key> KeyspaceBuilder<K> {
    /// Gives the keyspace a *confirm query*: a function that takes keys and returns those that exist.
    ///
    /// A request whose key looks missing waits for the next call of the query, which serves all the
    /// requests that are waiting. So no record is hidden once it is committed, whoever wrote it and
    /// however many instances there are. You need neither [`created`](Keyspace::created) nor a feed.
    ///
    /// A key looks missing if the [filter](Self::filter) lacks it, or if your service lately answered
    /// "not found" for it. With no filter, during a flood, so does every key that was not found lately.
    /// For a table in PostgreSQL, MySQL or SQLite, `Keyspace::for_table` writes the query for you.
    ///
    /// ```
    /// # use sqlx::PgPool;
    /// # use tower_miss_guard::{ConfigError, Keyspace};
    /// async fn existing(pool: PgPool, names: Vec<String>) -> sqlx::Result<Vec<String>> {
    ///     // Selecting `k`, not `name`, returns each name as it was asked.
    ///     let sql = "SELECT k FROM unnest($1) k WHERE EXISTS (SELECT FROM users WHERE name = k)";
    ///     sqlx::query_scalar(sql).bind(names).fetch_all(&pool).await
    /// }
    ///
    /// # fn users(pool: PgPool) -> Result<Keyspace<String>, ConfigError> {
    /// Keyspace::builder("users").confirm(move |names| existing(pool.clone(), names)).start()
    /// # }
    /// ```
    ///
    /// The query gets distinct keys, and one call runs at a time. It must be a strongly consistent
    /// read that answers for every key, or fails. So it must:
    ///
    /// - read the primary, not a replica, and outside any transaction that began earlier;
    /// - return every key for which any caller could get something other than "not found", such as a
    ///   draft, a redirect or a 403;
    /// - return each key as it was asked, even if storage spells it otherwise.
    ///
    /// It runs on a task of its own, and nothing is rejected until it has returned a key that exists.
    /// If it fails, panics or takes longer than [`max_wait`](Self::max_wait), the waiting requests go
    /// to the [miss limit](crate::MissLimitLayer).
    ///
    /// Up to 10 requests a second whose keys look missing go to your service in place of the query, as
    /// [checks](Filter::check_one_in). If your service finds a key that the query then leaves out,
    /// rejections pause for 2 s. Each further such key makes the pause of its route eight times as
    /// long, up to 10 minutes.
    ///
    /// # If it does not compile
    ///
    /// The future must be `Send` and must own what it uses. So clone the pool for each call, as above.
    /// `async move |ids| ..` and `move |ids| async move { .. }` cannot do that. rustc then says "does
    /// not implement `Fn`", "cannot move out of" or "lifetime may not live long enough".
    pub fn confirm<F, Fut, E>(self, existing: F) -> Self
    where
        K: DecodeKey,
        F: Fn(Vec<K>) -> Fut + Send + Sync + 'static, // Like `move |ids| f(pool.clone(), ids)`.
        Fut: Future<Output = Result<Vec<K>, E>> + Send + 'static,
        E: Into<BoxError>, // In a closure, name it: `Ok::<_, BoxError>(..)`.
    {
        let sure_of_all = |existing: Vec<K>| Confirmation { existing, unsure: Vec::new() };
        self.confirm_or_unsure(move |keys| existing(keys).map_ok(sure_of_all))
    }

    /// As [`confirm`](Self::confirm), for a query that cannot look every key up. It has a third answer
    /// for a key, "unsure". Such a key is not rejected, and the miss limit treats it as unknown.
    ///
    /// ```
    /// # use tower_miss_guard::{BoxError, Confirmation, Keyspace};
    /// # async fn existing_in_store(names: Vec<String>) -> Result<Vec<String>, BoxError> { Ok(names) }
    /// let names = Keyspace::<String>::builder("names").confirm_or_unsure(async |names| {
    ///     // This store cannot be asked about other text.
    ///     let (ascii, unsure) = names.into_iter().partition(|name| name.is_ascii());
    ///     Ok::<_, BoxError>(Confirmation { existing: existing_in_store(ascii).await?, unsure })
    /// });
    /// ```
    pub fn confirm_or_unsure<F, Fut, E>(self, query: F) -> Self
    where
        K: DecodeKey,
        F: Fn(Vec<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Confirmation<K>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self { confirm: Some(Query::new(query)), ..self }
    }

    /// As [`confirm`](Self::confirm), for a query that this crate wrote. It answers for every key, as
    /// that key was asked, or fails. So it needs no proof, and no key is asked for twice.
    #[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
    pub(crate) fn confirm_exactly<F, Fut>(
        self,
        statements: u32,
        existing: F,
        after_disagreement: impl Fn() + Send + Sync + 'static,
    ) -> Self
    where
        K: DecodeKey,
        F: Fn(Vec<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Confirmation<K>, BoxError>> + Send + 'static,
    {
        let mut query: Query = Query::new(existing);
        query.is_exact = true;
        query.statements = statements;
        query.after_disagreement = Box::new(after_disagreement);
        Self { confirm: Some(query), ..self }
    }

    /// Replaces the name that [`Keyspace::builder`] or `for_table` gave. Keyspaces for the same table
    /// in two databases need different names, or their metrics and logs would be mixed.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Changes the settings of the filter that the builder already has, such as the one that
    /// `for_table` made: `.adjust_filter(|filter| filter.snapshot("users.filter"))`.
    pub fn adjust_filter(self, adjust: impl FnOnce(Filter<K>) -> Filter<K>) -> Self {
        Self { filter: self.filter.map(adjust), ..self }
    }

    /// The most calls of the confirm query that start in a second, not counting those with a full batch.
    ///
    /// By default the cap is 100 while requests overlap, so that a request in a flood waits about
    /// 10 ms, and there is none for one client that waits for each answer. A cap that you set holds for that
    /// client too. `for_table` sends PostgreSQL two statements in each call, so its default there is 50.
    pub fn confirms_per_second(self, confirms_per_second: u32) -> Self {
        Self { confirms_per_second: Some(confirms_per_second), ..self }
    }

    /// The most keys in one call of the confirm query. The default is 1,000. DynamoDB takes only 100.
    /// With 1, the query saves storage nothing, so use the [drop-in](crate::http::by_url) instead.
    pub fn max_confirm_keys(self, max_confirm_keys: usize) -> Self {
        Self { max_confirm_keys, ..self }
    }

    /// Holds callers who mostly miss to this many misses a second between them, whether or not the
    /// [miss limit](crate::MissLimitLayer) is armed. Set it for storage with a quota or a bill, or that
    /// sheds load at once, since misses need not keep such storage busy.
    ///
    /// Other callers' misses use up the same allowance, but those callers never wait for it. Nor do
    /// [checks](Filter::check_one_in), of which there are up to 10 a second.
    pub fn misses_per_second(mut self, rate: impl Into<f64>) -> Self {
        self.limit.misses_per_second = Some(rate.into());
        self
    }

    /// Turns the [miss limit](crate::MissLimitLayer) off. No request is then held back or refused, and
    /// whenever the guards are unsure, your service gets all the traffic.
    pub fn without_miss_limit(mut self) -> Self {
        self.limit.is_enabled = false;
        self
    }

    /// The mode to start in. The default is [`Mode::Enforce`].
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Remembers each "not found" for this long. Replaying it does not extend the time.
    ///
    /// By default a "not found" is remembered for a tenth of the time that its key has been known to
    /// be missing: at least 1 s, and at most 60 s. A keyspace with a confirm query stores no answer,
    /// so this and the other settings of the negative cache do nothing there.
    pub fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.negative.lifetime = Lifetime::Fixed(ttl);
        self
    }

    /// Shortens the time for which each "not found" is remembered by a random share, up to this one, so
    /// that those stored together do not expire together. The default is 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.negative.jitter = share;
        self
    }

    /// The memory that remembered "not found" answers may take. The default is 32 MiB.
    pub fn negative_max_bytes(mut self, bytes: u64) -> Self {
        self.negative.max_bytes = bytes;
        self
    }

    /// After a key is announced or invalidated, remembers no "not found" for it for this long. If your
    /// handlers or your scan read a replica, set it above the replica's lag. The first scan waits this
    /// long too. The default is zero.
    pub fn hold_off(mut self, hold_off: Duration) -> Self {
        self.negative.hold_off = hold_off;
        self
    }

    /// The longest that a call of the confirm query may take, and that a request waits for one. With no
    /// confirm query, it limits how long a request waits for an equal request's answer. The request
    /// then goes to the miss limit. The default is 2 s.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.negative.max_wait = max_wait;
        self
    }

    /// Gives the keyspace a [`Filter`], so that it can tell a missing key the first time it is asked for.
    pub fn filter(self, filter: Filter<K>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Shares announcements with every keyspace of this name on the same [feed](crate::feed). A
    /// keyspace with a confirm query needs no feed, and [`start`](Self::start) refuses both together.
    pub fn feed(self, feed: impl ChangeFeed) -> Self {
        Self { feed: Some(Box::new(feed)), ..self }
    }

    /// How long a write waits for the feed before it returns an error. A lookup of a missing key
    /// waits half as long, and then calls the inner service. If Redis answers no instance for this
    /// long, every instance rebuilds its filter. Set it alike on all. The default is 500 ms.
    pub fn feed_timeout(mut self, timeout: Duration) -> Self {
        self.feed_settings.timeout = timeout;
        self
    }

    /// Goes on answering "not found" while the feed cannot be read. Storage stays protected, but
    /// **keys created elsewhere stay hidden here** until the feed is back.
    pub fn keep_rejecting_during_outages(mut self) -> Self {
        self.feed_settings.keep_rejecting = true;
        self
    }

    /// The longest that a rebuild waits for other instances on the feed to finish theirs. The
    /// default is 10 minutes.
    pub fn max_stagger(mut self, max_stagger: Duration) -> Self {
        self.feed_settings.max_stagger = max_stagger;
        self
    }

    /// The length of the sliding window for rates, and the longest that the report's lists go back. The default is 60 s.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// When to raise the alarm. The default is an empty-hit ratio of 0.2.
    pub fn alarm(self, alarm: Alarm) -> Self {
        Self { alarm, ..self }
    }

    /// Names the key in the warning about a record that would have been rejected, and in the `DEBUG`
    /// event for each answer that the crate gives. By default keys are left out of logs.
    pub fn log_keys(self) -> Self {
        Self { log_keys: true, ..self }
    }
}

impl<K> fmt::Debug for KeyspaceBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyspaceBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
