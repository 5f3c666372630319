//! Guards a function, or a batch of keys, where there is no service to put a layer around.

mod direct;

use std::any::type_name;
use std::collections::HashSet;
use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use self::direct::{CallSite, DirectCall, run_guarded, verdict_of};
use super::call::request::Purpose;
use super::handle::Keyspace;
use super::state::KeyspaceState;
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
use crate::outcome::Mode;
use crate::scope::{Scope, Tag};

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
        run_guarded(self.state(), key, None, CallSite::UNSHARED, None::<fn() -> E>, lookup).await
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
        run_guarded(self.state(), key, caller, CallSite::UNSHARED, Some(refusal), lookup).await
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
        let site: CallSite = CallSite::shared(Location::caller(), type_name::<F>());
        run_guarded(self.state(), key, None, site, None::<fn() -> E>, lookup)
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
        let (keys, calls) = self.drop_missing(keys, Purpose::Existing).await;
        for mut call in calls {
            call.end_unseen();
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
        let (keys, calls) = self.drop_missing(keys, Purpose::FindMany).await;
        let records: Result<Vec<T>, E> =
            if keys.is_empty() { Ok(Vec::new()) } else { load(keys).await };
        let tag_of =
            |record: &T| self.state().digest(EncodedKey::new(&key_of(record)).as_bytes()).tag();
        let found: HashSet<Tag> = records.iter().flatten().map(tag_of).collect();
        for mut call in calls {
            let is_found: bool = found.contains(&call.key_tag());
            call.end_with(verdict_of(records.as_ref().map(|_| is_found)));
        }
        records
    }

    /// False only if the key is known to be missing and the mode is [`Mode::Enforce`].
    ///
    /// It waits for the confirm query or the feed, as a request does, but is not counted as a
    /// lookup and is never picked for a check.
    pub async fn may_exist(&self, key: &K) -> bool {
        Scope::tell_outer(|outer| outer.other_key_looked_up = true);
        if self.state().mode() != Mode::Enforce {
            return true;
        }
        let mut call: DirectCall<'_> = DirectCall::for_may_exist(self.state(), key);
        !poll_fn(|cx| call.poll_is_missing(cx)).await
    }

    /// Returns the keys that may exist, each with its call.
    async fn drop_missing(
        &self,
        keys: impl IntoIterator<Item = K>,
        purpose: Purpose,
    ) -> (Vec<K>, Vec<DirectCall<'_>>) {
        Scope::tell_outer(|outer| outer.other_key_looked_up = true);
        let state: &Arc<KeyspaceState> = self.state();
        let begin = |key: K| {
            let call: DirectCall<'_> =
                DirectCall::new(state, &key, purpose, None, CallSite::UNSHARED);
            ListedKey { key, call, is_missing: Poll::Pending }
        };
        let mut list: Vec<ListedKey<'_, K>> = keys.into_iter().map(begin).collect();
        for part in list.chunks_mut(JOINED_TOGETHER) {
            match state.confirm() {
                Some(confirm) => confirm.ask_together(|| poll_each_once(part)),
                None => _ = poll_each_once(part),
            }
        }
        let mut kept_keys: Vec<K> = Vec::new();
        let mut kept_calls: Vec<DirectCall<'_>> = Vec::new();
        for ListedKey { key, mut call, is_missing } in list {
            let is_missing: bool = match is_missing {
                Poll::Ready(is_missing) => is_missing,
                Poll::Pending => poll_fn(|cx| call.poll_is_missing(cx)).await,
            };
            if !is_missing {
                kept_keys.push(key);
                kept_calls.push(call);
            }
        }
        (kept_keys, kept_calls)
    }
}

struct ListedKey<'a, K> {
    key: K,
    call: DirectCall<'a>,
    is_missing: Poll<bool>,
}

/// Lets each key join the wait for the confirm query or the feed. Returns whether any has to wait.
fn poll_each_once<K>(list: &mut [ListedKey<'_, K>]) -> bool {
    let cx: &mut Context<'_> = &mut Context::from_waker(Waker::noop());
    for listed in list.iter_mut() {
        listed.is_missing = listed.call.poll_is_missing(cx);
    }
    list.iter().any(|listed| listed.is_missing.is_pending())
}
