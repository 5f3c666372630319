//! How a user describes a filter.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use super::bloom::Bloom;
use super::rebuild::scanner::Scanner;
use super::rebuild::snapshots::Snapshots;
use super::rebuild::task::Plan;
use super::requests::Rebuilds;
use super::scan::Build;
use super::schedule::{DAY, Schedule};
use super::set::SetKind;
use super::source::{Origin, Source};
use super::state::{Environment, FilterState, Loaded, NewKeys, ScanStart};
use crate::error::{ConfigError, RebuildError};
use crate::key::Key;

/// How many ticks that are ready together count as one.
const TICK_BURST: usize = 1024;

/// A compact set of all the keys that exist, for [`KeyspaceBuilder::filter`](crate::KeyspaceBuilder::filter).
///
/// The keyspace builds it in the background by *scanning* a [`Source`], at the start and then once a
/// day. A key that the filter lacks is rejected, once the confirm query, if there is one, agrees.
/// [`NewKeys`] says how the keyspace learns of keys that are created between scans.
///
/// ```
/// # use tower_miss_guard::{BoxError, Filter, KeySink, NewKeys};
/// # async fn scan_ids(_: KeySink<i64>) -> Result<(), BoxError> { Ok(()) }
/// # use std::time::Duration;
/// let filter = Filter::bloom(scan_ids, NewKeys::Confirmed)
///     .expected_keys(400_000_000)
///     .rebuild_every(Duration::from_hours(6));
/// ```
#[must_use]
pub struct Filter<K> {
    /// `None` for the Bloom filter, which is made from `rate`.
    kind: Option<Arc<dyn SetKind>>,
    rate: Option<f64>,
    source: Source<K>,
    new_keys: NewKeys,
    expected_keys: Option<u64>,
    min_keys: u64,
    schedule: Option<Result<Schedule, ConfigError>>,
    ticks: BoxStream<'static, ()>,
    max_age: Option<Duration>,
    stall_timeout: Duration,
    snapshot: Option<PathBuf>,
    pub(crate) check_one_in: Option<u64>,
}

impl<K: Key> Filter<K> {
    /// A Bloom filter, for any key type. It takes about 1.8 bytes a key at the default
    /// [`false_positive_rate`](Self::false_positive_rate).
    ///
    /// `source` is a [`Source`], or a function that [`Source::scan`] would take. A closure that
    /// uses its sink directly must name the type: `|mut sink: KeySink<i64>|`.
    pub fn bloom(
        source: impl Into<Source<K>>, // A `Source`, or `move |sink| scan(pool.clone(), sink)`.
        new_keys: NewKeys,
    ) -> Self {
        Self {
            kind: None,
            rate: None,
            source: source.into(),
            new_keys,
            expected_keys: None,
            min_keys: 0,
            schedule: None,
            ticks: stream::pending().boxed(),
            max_age: None,
            stall_timeout: Duration::from_secs(600),
            snapshot: None,
            check_one_in: None,
        }
    }

    /// An exact bitmap for dense integer ids: at most about one bit for each id in their range.
    /// The scan fails if the ids are too sparse for it.
    #[cfg(feature = "roaring")]
    pub fn bitmap(
        source: impl Into<Source<K>>, // A `Source`, or `move |sink| scan(pool.clone(), sink)`.
        new_keys: NewKeys,
    ) -> Self
    where
        K: crate::key::IntegerKey,
    {
        Self::custom(super::bitmap::Bitmap, source, new_keys)
    }

    /// A filter over your own kind of set.
    pub fn custom(
        kind: impl SetKind,
        source: impl Into<Source<K>>, // A `Source`, or `move |sink| scan(pool.clone(), sink)`.
        new_keys: NewKeys,
    ) -> Self {
        Self { kind: Some(Arc::new(kind)), ..Self::bloom(source, new_keys) }
    }

    /// The largest share of missing keys that a Bloom filter lets through. The default is 0.001.
    pub fn false_positive_rate(self, rate: f64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// A guess at the number of keys, which saves memory during the first scan. Each key beyond the
    /// guess takes 8 bytes until that scan ends. Later scans go by the last count.
    pub fn expected_keys(self, keys: u64) -> Self {
        Self { expected_keys: Some(keys), ..self }
    }

    /// Uses no scan and no snapshot that has fewer keys than this. The default is 0.
    ///
    /// A running keyspace notices when a new set has under half the keys of the one in use. One that
    /// has just started has nothing to compare with. So if there is no confirm query, set this well
    /// below the real number, and a half-restored table or a bad snapshot will hide no record.
    pub fn min_keys(self, keys: u64) -> Self {
        Self { min_keys: keys, ..self }
    }

    /// Rebuilds this long after each build. The default is 24 hours.
    pub fn rebuild_every(self, interval: Duration) -> Self {
        Self { schedule: Some(Schedule::every(interval)), ..self }
    }

    /// Rebuilds each day at a local time (`"04:00"`) in an IANA zone (`"Europe/Berlin"`).
    #[cfg(feature = "time-zones")]
    pub fn rebuild_daily_at(self, time: &str, zone: &str) -> Self {
        Self { schedule: Some(super::daily::daily(time, zone)), ..self }
    }

    /// Rebuilds at each item of a stream, in place of the default interval.
    pub fn rebuild_on(self, ticks: impl Stream + Send + 'static) -> Self {
        // If the user's stream ends or panics, there are simply no more ticks.
        let ticks = AssertUnwindSafe(ticks.map(drop)).catch_unwind().ready_chunks(TICK_BURST);
        let filter: Self = Self { ticks: ticks.map(drop).chain(stream::pending()).boxed(), ..self };
        if filter.schedule.is_some() { filter } else { filter.rebuild_on_demand() }
    }

    /// Turns the schedule off. The keyspace then scans only when it has no usable filter, or when you
    /// call [`Keyspace::rebuild`](crate::Keyspace::rebuild). It suits servers that load a nightly snapshot.
    pub fn rebuild_on_demand(self) -> Self {
        Self { schedule: Some(Ok(Schedule::new(DAY, |_| None))), ..self }
    }

    /// Stops using a filter this long after its scan began. The default is twice the rebuild interval
    /// plus an hour, or 49 hours if there is no interval. With a confirm query or [`Source::keys`], the
    /// default is no limit.
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age: Some(max_age), ..self }
    }

    /// Gives a scan up when it yields no key for this long. The default is 10 minutes.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Saves each filter that is built to this file, its *snapshot*. The keyspace loads the file at the
    /// start, and again whenever it is replaced. An older file replaces a newer one, but not a later scan
    /// of this keyspace's own.
    ///
    /// With a confirm query, a loaded filter is used at once. Under [`NewKeys::Announced`] it is used
    /// only if the feed still holds every key announced since. Otherwise the keyspace scans first.
    ///
    /// With no confirm query, a file with under half the keys of the filter in use is not loaded until
    /// you call [`Keyspace::accept_snapshot`](crate::Keyspace::accept_snapshot).
    #[cfg(feature = "snapshots")]
    pub fn snapshot(self, path: impl Into<PathBuf>) -> Self {
        Self { snapshot: Some(path.into()), ..self }
    }

    /// Sends one in this many of the requests that would be rejected to your service instead, to
    /// *check* that the record really is missing. The default is 1,000, and 0 turns checks off. At
    /// most 10 checks start in a second, and one runs at a time.
    ///
    /// Under [`NewKeys::Announced`], a key that a scanned filter rejects a second time is checked too.
    /// If a check finds a record, its key is added to the filter. If nobody then announces that key,
    /// the filter rejects nothing until it is rebuilt. That happens at most once in 5 minutes.
    ///
    /// With a confirm query, the first 10 such requests in a second are checked, and they may overlap.
    /// The number then only says whether there are checks at all.
    pub fn check_one_in(self, rejections: u64) -> Self {
        Self { check_one_in: Some(rejections), ..self }
    }

    /// Whether each new key should be announced, and whether a scan can repair the lack of one.
    pub(crate) fn is_announced_and_scanned(&self) -> (bool, bool) {
        (self.new_keys == NewKeys::Announced, !matches!(self.source.origin, Origin::Fixed(_)))
    }

    fn check(&self, env: &Environment) -> Result<(), ConfigError> {
        let invalid = |setting, problem: &str| Err(ConfigError::new(setting, problem));
        if self.new_keys == NewKeys::Confirmed && !env.has_confirm {
            return invalid("confirm", "`NewKeys::Confirmed` needs a confirm query");
        }
        if self.kind.is_some() && self.rate.is_some() {
            return invalid("false_positive_rate", "only `Filter::bloom` has one");
        }
        if self.max_age == Some(Duration::ZERO) {
            return invalid("max_age", "must be longer than zero");
        }
        if self.stall_timeout.is_zero() {
            return invalid("stall_timeout", "must be longer than zero");
        }
        if self.snapshot.as_ref().is_some_and(|path| path.file_name().is_none()) {
            return invalid("snapshot", "must name a file");
        }
        let hears_of_new_keys: bool = env.has_feed || env.has_confirm;
        match &self.source.origin {
            Origin::Fixed(_) if self.snapshot.is_some() => {
                invalid("snapshot", "a fixed list is not saved; use `Source::scan`")
            }
            Origin::Fixed(_) if env.has_feed => {
                invalid("feed", "a fixed list cannot be rebuilt after a gap; use `Source::scan`")
            }
            Origin::Fixed(list) if (list.keys().len() as u64) < self.min_keys => {
                invalid("min_keys", "the fixed list has fewer keys")
            }
            Origin::Snapshot if self.snapshot.is_none() => {
                invalid("snapshot", "`Source::snapshot_only` needs a path")
            }
            Origin::Snapshot if self.new_keys == NewKeys::Announced && !hears_of_new_keys => {
                invalid("feed", "a snapshot lacks the keys announced since; add a feed or a scan")
            }
            Origin::Fixed(_) | Origin::Snapshot if self.schedule.is_some() => {
                invalid("filter", "only a source that scans can have a rebuild schedule")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn build(self, env: Environment) -> Result<(FilterState, Plan), ConfigError> {
        self.check(&env)?;
        let origin: Origin = self.source.origin;
        let kind: Arc<dyn SetKind> = match self.kind {
            Some(kind) => kind,
            None => Arc::new(Bloom::new(self.rate.unwrap_or(Bloom::DEFAULT_RATE))?),
        };
        let schedule: Schedule = self.schedule.unwrap_or_else(|| Schedule::every(DAY))?;
        let can_scan: bool = matches!(origin, Origin::Scan(_));
        #[cfg(feature = "snapshots")]
        let snapshots: Option<Snapshots> = self.snapshot.map(|path| {
            let file = super::snapshot::SnapshotFile {
                path,
                keyspace: env.keyspace.clone(),
                key_kind: K::kind(),
                set_kind: kind.clone(),
            };
            Snapshots::new(file, !can_scan, self.stall_timeout)
        });
        #[cfg(not(feature = "snapshots"))]
        let snapshots: Option<Snapshots> = None;

        let never_expires: bool = env.has_confirm || matches!(origin, Origin::Fixed(_));
        let default_max_age: Duration =
            if never_expires { Duration::MAX } else { schedule.default_max_age };
        let (rebuilds, requests) = Rebuilds::new(can_scan);
        let state: FilterState = FilterState {
            rebuilds,
            new_keys: if env.has_confirm { NewKeys::Confirmed } else { self.new_keys },
            max_age: self.max_age.unwrap_or(default_max_age),
            min_keys: self.min_keys,
            env,
            view: Default::default(),
            history: Default::default(),
            readied: Default::default(),
            stood_down: Default::default(),
            next_stand_down: Default::default(),
            is_snapshot_accepted: Default::default(),
        };
        let scanner: Option<Scanner> = match origin {
            Origin::Scan(scan) => {
                Some(Scanner::new(scan, kind, self.expected_keys, self.stall_timeout))
            }
            Origin::Fixed(list) => {
                let built: Result<Loaded, RebuildError> =
                    Build::new(&*kind, Some(list.keys().len() as u64))
                        .and_then(|build| build.finish(&list, ScanStart::now(state.env.clock, 0)));
                state.install(built.map_err(|error| ConfigError::new("filter", error))?);
                None
            }
            Origin::Snapshot => None,
        };
        Ok((state, Plan { scanner, snapshots, schedule, ticks: self.ticks, requests }))
    }
}

impl<K> fmt::Debug for Filter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").field("snapshot", &self.snapshot).finish_non_exhaustive()
    }
}
