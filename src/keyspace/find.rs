//! Guards a function, or a batch of keys, where there is no service to put a layer around.

use std::any::{Any, type_name};
use std::collections::HashSet;
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::call::Call;
use super::handle::Keyspace;
use super::request::{KeyedRequest, Protocol};
use super::stages::Stages;
use super::state::KeyspaceState;
use crate::caller::Caller;
use crate::key::{Digest, EncodedKey, Key};
use crate::lookup::{Captured, Credentials, Variant, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{Mode, NotStored, Outcome};
use crate::scope::Scope;

/// How many keys join the confirm query's queue before its task may take any.
const JOINED_TOGETHER: usize = 1000;

impl<K: Key> Keyspace<K> {
    /// Runs `lookup`, or returns `Ok(None)` if the key is known to be missing. The closure may borrow.
    ///
    /// An `Ok(None)` from `lookup` is never replayed to another call, so it may depend on who asks. The
    /// call is counted in the [report](Self::report). In [`Mode::Shadow`] and [`Mode::Off`], `lookup`
    /// always runs.
    ///
    /// The keyspace cannot know of rows that your own transaction has written and not yet
    /// committed, so read those without it.
    ///
    /// ```
    /// # use tower_miss_guard::{BoxError, Keyspace};
    /// # struct Connection;
    /// # async fn load_user(_: &mut Connection, _: i64) -> Result<Option<String>, BoxError> { Ok(None) }
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// # let (users, mut connection, id) = (Keyspace::<i64>::builder("users").start()?, Connection, 7);
    /// let user = users.find(&id, async || load_user(&mut connection, id).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `lookup`.
    pub async fn find<T, E, F, Fut>(&self, key: &K, lookup: F) -> Result<Option<T>, E>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<Option<T>, E>>,
    {
        DirectCall::new(self.state(), key, None).run(None::<fn() -> E>, lookup).await
    }

    /// As [`find`](Self::find), and also puts `lookup` under the [miss limit](crate::MissLimitLayer).
    /// If the call is refused, it returns the error that `refusal` makes, and `lookup` does not run.
    ///
    /// The call can wait for 5 s, so do not make it while you hold a connection or a transaction. All
    /// calls with no `caller` count as one caller.
    ///
    /// ```
    /// # use std::net::IpAddr;
    /// # use tower_miss_guard::{Caller, Keyspace};
    /// # enum AppError { Busy }
    /// # async fn load_user(_: i64) -> Result<Option<String>, AppError> { Ok(None) }
    /// # async fn show(users: Keyspace<i64>, id: i64, peer: IpAddr) -> Result<(), AppError> {
    /// let caller = Some(Caller::address(peer));
    /// let user = users.find_limited(&id, caller, || AppError::Busy, || load_user(id)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `lookup`, and the one that `refusal` makes.
    pub async fn find_limited<T, E, Fut>(
        &self,
        key: &K,
        caller: Option<Caller>,
        refusal: impl FnOnce() -> E,
        lookup: impl FnOnce() -> Fut,
    ) -> Result<Option<T>, E>
    where
        Fut: Future<Output = Result<Option<T>, E>>,
    {
        DirectCall::new(self.state(), key, caller).run(Some(refusal), lookup).await
    }

    /// As [`find`](Self::find), and also remembers `Ok(None)` for later calls from the same line of
    /// your code. That protects storage from repeated keys where there is no confirm query.
    ///
    /// Use it only if `lookup` gives every caller the same answer and reads outside a transaction.
    ///
    /// # Errors
    ///
    /// Only those of `lookup`.
    #[track_caller]
    pub fn find_shared<T, E, F, Fut>(
        &self,
        key: &K,
        lookup: F,
    ) -> impl Future<Output = Result<Option<T>, E>>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<Option<T>, E>>,
    {
        let site = (Location::caller(), type_name::<F>());
        async move {
            let site = CallSite(Some(site).filter(|_| self.state().mode() == Mode::Enforce));
            let call = DirectCall::with(self.state(), Stages::ALL, key, None, site, |_| {});
            call.run(None::<fn() -> E>, lookup).await
        }
    }

    /// Drops the keys that are known to be missing, in one wait, and keeps the others in order.
    ///
    /// A key that is kept may still be missing: it can be a false positive of the filter, or have
    /// been picked for a check. No key is dropped in [`Mode::Shadow`] and [`Mode::Off`], or before a
    /// confirm query has returned some key that exists.
    ///
    /// The keyspace does not see what you then load. [`find_many`](Self::find_many) does, so it
    /// also counts empty hits and learns from its checks.
    ///
    /// ```
    /// # use tower_miss_guard::{BoxError, Keyspace};
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// let users = Keyspace::<i64>::builder("users")
    ///     .confirm(async |ids| Ok::<_, BoxError>(ids.into_iter().filter(|&id| id < 100).collect()))
    ///     .start()?;
    /// assert_eq!(users.existing([7, 4004, 8]).await, [7, 8]);
    /// # Ok(()) }
    /// ```
    pub async fn existing(&self, keys: impl IntoIterator<Item = K>) -> Vec<K> {
        let (keys, calls) = self.drop_missing(keys, false).await;
        for mut call in calls {
            // Only the query has found it, which must not pass for the handler's word.
            let is_found = call.call.is_confirmed_to_exist();
            call.end_with(if is_found { Verdict::Inconclusive } else { Verdict::Other });
        }
        keys
    }

    /// Runs `load` with the keys that are not known to be missing, unless there are none. `key_of`
    /// names the key of each record that it returns. It suits `?ids=1,2,3` and DataLoaders.
    ///
    /// ```
    /// # use tower_miss_guard::{BoxError, Keyspace};
    /// # struct User { id: i64 }
    /// # async fn load_users(_: Vec<i64>) -> Result<Vec<User>, BoxError> { Ok(Vec::new()) }
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// # let users = Keyspace::<i64>::builder("users").start()?;
    /// let found = users.find_many([1, 2, 3], load_users, |user| user.id).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `load`.
    pub async fn find_many<T, E, Fut>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> Fut,
        key_of: impl Fn(&T) -> K,
    ) -> Result<Vec<T>, E>
    where
        Fut: Future<Output = Result<Vec<T>, E>>,
    {
        let (keys, calls) = self.drop_missing(keys, true).await;
        let records = if keys.is_empty() { Ok(Vec::new()) } else { load(keys).await };
        let digest = |record| self.state().digest(EncodedKey::new(&key_of(record)).as_bytes());
        let found: HashSet<_> = records.iter().flatten().map(digest).map(Digest::tag).collect();
        for mut call in calls {
            let is_found = found.contains(&call.call.key_tag());
            call.end_with(verdict_of(records.as_ref().map(|_| is_found)));
        }
        records
    }

    /// False only if the key is known to be missing and the mode is [`Mode::Enforce`].
    ///
    /// It waits for the confirm query or the feed, as a request does, but is not counted as a
    /// lookup and is never picked for a check.
    pub async fn may_exist(&self, key: &K) -> bool {
        let (state, stages) = (self.state(), Stages { filter: true, ..Stages::NONE });
        let mut call = DirectCall::with(state, stages, key, None, CallSite(None), |request| {
            (request.may_be_checked, request.is_answer_seen) = (false, false);
        });
        // A question is no lookup, so nothing is counted or learned from its end.
        call.has_ended = true;
        Scope::tell_outer(|outer| outer.has_looked_up_other = true);
        state.mode() != Mode::Enforce || !poll_fn(|cx| call.poll_is_missing(cx)).await
    }

    async fn drop_missing(
        &self,
        keys: impl IntoIterator<Item = K>,
        is_answer_seen: bool,
    ) -> (Vec<K>, Vec<DirectCall<'_>>) {
        Scope::tell_outer(|outer| outer.has_looked_up_other = true);
        let state = self.state();
        let begin = |key| {
            let call =
                DirectCall::with(state, Stages::ALL, &key, None, CallSite(None), |request| {
                    (request.is_answer_seen, request.is_alone) = (is_answer_seen, false);
                });
            (key, call, Poll::Pending)
        };
        let mut calls: Vec<_> = keys.into_iter().map(begin).collect();
        for some in calls.chunks_mut(JOINED_TOGETHER) {
            let cx = &mut Context::from_waker(Waker::noop());
            let mut join = || {
                some.iter_mut().for_each(|(_, call, own)| *own = call.poll_is_missing(cx));
                some.iter().any(|(.., own)| own.is_pending())
            };
            match state.confirm() {
                Some(confirm) => confirm.ask_together(join),
                None => _ = join(),
            }
        }
        let mut kept = (Vec::new(), Vec::new());
        for (key, mut call, is_missing) in calls {
            let is_missing = match is_missing {
                Poll::Ready(is_missing) => is_missing,
                Poll::Pending => poll_fn(|cx| call.poll_is_missing(cx)).await,
            };
            if !is_missing {
                kept.extend([(key, call)]);
            }
        }
        kept
    }
}

fn verdict_of<E>(is_found: Result<bool, E>) -> Verdict {
    match is_found {
        Ok(true) => Verdict::Found,
        Ok(false) => Verdict::Absent,
        Err(_) => Verdict::Error,
    }
}

/// A call that no layer makes. It ends exactly once, even if it is dropped.
struct DirectCall<'a> {
    state: &'a Arc<KeyspaceState>,
    call: Call,
    site: CallSite,
    caller: Option<Caller>,
    has_ended: bool,
}

impl<'a> DirectCall<'a> {
    #[inline]
    fn new(state: &'a Arc<KeyspaceState>, key: &impl Key, caller: Option<Caller>) -> Self {
        Self::with(state, Stages::ALL, key, caller, CallSite(None), |_| {})
    }

    #[inline]
    fn with(
        state: &'a Arc<KeyspaceState>,
        stages: Stages,
        key: &impl Key,
        caller: Option<Caller>,
        site: CallSite,
        adjust: impl FnOnce(&mut KeyedRequest),
    ) -> Self {
        let stages = Stages { cache: site.0.is_some(), ..stages };
        state.mounted.note(stages);
        let mut request = KeyedRequest::new(state, EncodedKey::new(key));
        adjust(&mut request);
        let mut call = Call::new(state, stages, caller);
        call.read(state, request, Credentials::None);
        Self { state, call, site, caller, has_ended: false }
    }

    #[inline]
    fn poll_is_missing(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let own = self.call.poll_guards(self.state, &mut self.site, cx);
        own.map(|own| own.map(|own| self.end(own.outcome, None)).is_some())
    }

    async fn run<T, E, Fut>(
        mut self,
        refusal: Option<impl FnOnce() -> E>,
        lookup: impl FnOnce() -> Fut,
    ) -> Result<Option<T>, E>
    where
        Fut: Future<Output = Result<Option<T>, E>>,
    {
        if poll_fn(|cx| self.poll_is_missing(cx)).await {
            return Ok(None);
        }
        let can_refuse = refusal.is_some();
        let is_admitted = poll_fn(|cx| self.call.poll_limit(self.state, can_refuse, cx)).await;
        if let Some(refusal) = refusal.filter(|_| !is_admitted) {
            self.end(Outcome::Refused, None);
            return Err(refusal());
        }
        let (mut scope, mut lookup) = (self.call.scope(self.state), pin!(lookup()));
        let record = poll_fn(|cx| scope.enter(|| lookup.as_mut().poll(cx))).await;
        Scope::tell_outer(|outer| {
            outer.is_second_hand |= scope.is_second_hand;
            outer.has_looked_up_other = true;
            outer.outcome =
                scope.outcome.filter(|&heard| heard == Outcome::CacheHit).or(outer.outcome);
        });
        if let Ok(None) = record {
            let captured = (!scope.is_second_hand).then(|| Captured::new((), 0));
            self.call.store(self.state, captured.ok_or(NotStored::SecondHand));
        }
        self.end_with(verdict_of(record.as_ref().map(Option::is_some)));
        record
    }

    #[inline]
    fn end_with(&mut self, verdict: Verdict) {
        self.end(self.call.outcome_of(verdict), Some(verdict));
    }

    #[inline]
    fn end(&mut self, outcome: Outcome, verdict: Option<Verdict>) {
        if outcome.is_missing() {
            // A layer further out would not hear when this record comes.
            Scope::tell_outer(|outer| outer.is_second_hand = true);
        }
        if !std::mem::replace(&mut self.has_ended, true) {
            let sender = || Sender { caller: self.caller, route: None };
            self.call.end(self.state, outcome, verdict, sender);
        }
    }
}

impl Drop for DirectCall<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(Outcome::of_dropped_call(), None);
        }
    }
}

/// Where a call is in the user's code, which stands for the question that it asks.
struct CallSite(Option<(&'static Location<'static>, &'static str)>);

impl Protocol for CallSite {
    type Answer = ();

    fn rejection(&mut self) -> Option<()> {
        Some(())
    }

    fn variant(&mut self, key: Digest) -> Option<Digest> {
        let mut variant = Variant::of(key, 0);
        self.0.hash(&mut variant);
        variant.shared_digest()
    }

    fn replay(&self, _: &dyn Any, _: Duration) -> Option<()> {
        Some(())
    }
}
