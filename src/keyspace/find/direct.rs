//! A call that the user's code makes itself, with no layer.

use std::any::Any;
use std::future::poll_fn;
use std::hash::Hash;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::caller::Caller;
use crate::confirm::breaker::Route;
use crate::confirm::calm::CalmRead;
use crate::key::{Digest, EncodedKey, Key};
use crate::keyspace::call::Call;
use crate::keyspace::call::counted::{begin_calm_read, count_answer, end_calm_read};
use crate::keyspace::call::request::{CallContext, KeyedRequest, Protocol, Purpose};
use crate::keyspace::stages::Stages;
use crate::keyspace::state::KeyspaceState;
use crate::lookup::{Captured, Credentials, Variant, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{NotStored, Outcome};
use crate::scope::{Scope, Tag};

/// What `find` and its kin do. Only a call with a `refusal` can wait in the miss limit.
pub(super) async fn run_guarded<T, E, Fut>(
    state: &Arc<KeyspaceState>,
    key: &impl Key,
    caller: Option<Caller>,
    site: CallSite,
    refusal: Option<impl FnOnce() -> E>,
    lookup: impl FnOnce() -> Fut,
) -> Result<Option<T>, E>
where
    Fut: Future<Output = Result<Option<T>, E>>,
{
    let calm_read: Option<CalmRead> = begin_calm_read(state, Stages::ALL, || true);
    let mut in_calm: InCalm<'_> = InCalm { state, read: calm_read, verdict: None };
    if calm_read == Some(CalmRead::OnlyCounted) {
        let mut scope: Scope = Scope { keyspace: state.tag(), ..Scope::NONE };
        let record: Result<Option<T>, E> = run_in(&mut scope, lookup()).await;
        in_calm.verdict = Some(verdict_of(record.as_ref().map(Option::is_some)));
        return record;
    }

    let mut call: DirectCall<'_> = DirectCall::new(state, key, Purpose::Read, caller, site);
    if poll_fn(|cx| call.poll_is_missing(cx)).await {
        return Ok(None);
    }
    let can_refuse: bool = refusal.is_some();
    let is_admitted: bool = poll_fn(|cx| call.call.poll_limit(state, can_refuse, cx)).await;
    if !is_admitted && let Some(refusal) = refusal {
        call.end(Outcome::Refused, None);
        return Err(refusal());
    }
    let mut scope: Scope = call.call.scope(state);
    let record: Result<Option<T>, E> = run_in(&mut scope, lookup()).await;
    if let Ok(None) = record {
        let captured: Result<Captured<()>, NotStored> = if scope.other_key_missed {
            Err(NotStored::SecondHand)
        } else {
            Ok(Captured::new((), 0))
        };
        call.call.store(state, captured);
    }
    call.end_with(verdict_of(record.as_ref().map(Option::is_some)));
    record
}

/// Runs the user's lookup, and passes on what it noted to any layer further out.
async fn run_in<T>(scope: &mut Scope, lookup: impl Future<Output = T>) -> T {
    let mut lookup = pin!(lookup);
    let record: T = poll_fn(|cx| scope.enter(|| lookup.as_mut().poll(cx))).await;
    Scope::tell_outer(|outer| {
        outer.other_key_missed |= scope.other_key_missed;
        outer.other_key_looked_up = true;
        if scope.outcome == Some(Outcome::CacheHit) {
            outer.outcome = scope.outcome;
        }
    });
    record
}

/// A layer further out must not store its "not found", as it would not hear when this record comes.
#[inline]
fn tell_outer_if_missing(outcome: Outcome) {
    if outcome.is_missing() {
        Scope::tell_outer(|outer| outer.other_key_missed = true);
    }
}

pub(super) fn verdict_of<E>(is_found: Result<bool, E>) -> Verdict {
    match is_found {
        Ok(true) => Verdict::Found,
        Ok(false) => Verdict::Absent,
        Err(_) => Verdict::Error,
    }
}

/// Ends a read that began in a calm, even if it is dropped.
struct InCalm<'a> {
    state: &'a KeyspaceState,
    read: Option<CalmRead>,
    verdict: Option<Verdict>,
}

impl Drop for InCalm<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(read) = self.read else { return };
        end_calm_read(self.state);
        if read == CalmRead::OnlyCounted {
            let outcome: Outcome =
                self.verdict.map_or_else(Outcome::of_dropped_call, Outcome::of_read);
            tell_outer_if_missing(outcome);
            count_answer(self.state, outcome, self.verdict);
        }
    }
}

/// A [`Call`] that ends exactly once, even if it is dropped.
pub(super) struct DirectCall<'a> {
    state: &'a Arc<KeyspaceState>,
    call: Call,
    site: CallSite,
    caller: Option<Caller>,
    has_ended: bool,
}

impl<'a> DirectCall<'a> {
    #[inline]
    pub(super) fn new(
        state: &'a Arc<KeyspaceState>,
        key: &impl Key,
        purpose: Purpose,
        caller: Option<Caller>,
        site: CallSite,
    ) -> Self {
        let stages: Stages = match purpose {
            Purpose::MayExist => Stages { filter: true, ..Stages::NONE },
            _ => Stages { cache: site.0.is_some(), ..Stages::ALL },
        };
        state.mounted.note(stages);
        let context: CallContext = CallContext::new(state, stages, caller.as_ref().map(Caller::id));
        let request: KeyedRequest = KeyedRequest::new(state, EncodedKey::new(key), purpose, true);
        let call: Call = Call::read(state, context, request, || None, || Credentials::None);
        Self { state, call, site, caller, has_ended: false }
    }

    /// `may_exist` looks nothing up, so nothing is counted or learned from its end.
    pub(super) fn for_may_exist(state: &'a Arc<KeyspaceState>, key: &impl Key) -> Self {
        let mut call: Self = Self::new(state, key, Purpose::MayExist, None, CallSite::UNSHARED);
        call.has_ended = true;
        call
    }

    pub(super) fn key_tag(&self) -> Tag {
        self.call.key_tag()
    }

    #[inline]
    pub(super) fn poll_is_missing(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Some(own) = ready!(self.call.poll_guards(self.state, &mut self.site, cx)) else {
            return Poll::Ready(false);
        };
        self.end(own.outcome, None);
        Poll::Ready(true)
    }

    #[inline]
    pub(super) fn end_with(&mut self, verdict: Verdict) {
        self.end(self.call.outcome_of(verdict), Some(verdict));
    }

    /// The caller loads the record itself, so at most the confirm query has found it.
    pub(super) fn end_unseen(&mut self) {
        if self.call.is_confirmed_to_exist() {
            self.end_with(Verdict::Inconclusive);
        } else {
            self.end(Outcome::Other, None);
        }
    }

    #[inline]
    fn end(&mut self, outcome: Outcome, verdict: Option<Verdict>) {
        tell_outer_if_missing(outcome);
        if !self.has_ended {
            self.has_ended = true;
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

/// Where a call of `find_shared` is in the user's code, which stands for the question that it asks.
pub(super) struct CallSite(Option<(&'static Location<'static>, &'static str)>);

impl CallSite {
    /// A call whose "not found" is never replayed.
    pub(super) const UNSHARED: Self = Self(None);

    /// One line of a generic function can ask several questions, so the closure's type counts too.
    pub(super) fn shared(location: &'static Location<'static>, closure_type: &'static str) -> Self {
        Self(Some((location, closure_type)))
    }
}

impl Protocol for CallSite {
    type Answer = ();

    fn rejection(&mut self) -> Option<()> {
        Some(())
    }

    fn route(&self) -> Route {
        None
    }

    fn can_replay(&self) -> bool {
        self.0.is_some()
    }

    fn variant(&mut self, key: Digest) -> Option<Digest> {
        let mut variant: Variant = Variant::of(key, 0);
        self.0.hash(&mut variant);
        variant.shared_digest()
    }

    fn replay(&self, _: &dyn Any, _: Duration) -> Option<()> {
        Some(())
    }
}
