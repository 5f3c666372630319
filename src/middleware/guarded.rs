//! A request that takes the full path: its lookup and the keyspace's [`Call`], step by step.

use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;

use super::config::Config;
use super::nesting::{outcome_beneath, outcome_with_notes};
use super::protocol::{LookupProtocol, caller, sender};
use super::write::{Reach, Write};
use crate::caller::{Caller, CallerId};
use crate::clock::LazyTimeout;
use crate::counters::Event;
use crate::key::EncodedKey;
use crate::keyspace::announce::Announcement;
use crate::keyspace::call::Call;
use crate::keyspace::call::request::{CallContext, KeyedRequest, Purpose};
use crate::keyspace::state::KeyspaceState;
use crate::lookup::{Intent, Lookup, Replays, Verdict};
use crate::observe::missing::Sender;
use crate::outcome::{NotStored, Outcome};
use crate::scope::{Scope, Tag};

/// How long a "not found" is held back for the rest of its body.
const CAPTURE_TIME: Duration = Duration::from_secs(1);

/// An answer that the layer gives itself, with how the call is counted.
type Own<Response, Err> = (Result<Response, Err>, Outcome);

/// What the request does next. It takes these in order, and skips those that it does not need.
enum Step {
    Guards,
    Limit,
    /// The inner service has the request, or is about to.
    Verdict,
    Store(LazyTimeout),
    /// The answer is held back until the other instances can know of the write.
    Announce(Announcement, Verdict),
}

pub(super) struct Guarded {
    pub(super) call: Call,
    step: Step,
    write: Option<Box<Write>>,
    /// Kept for the report, if the key is unknown and so may well be missing.
    sender: Option<Box<Sender>>,
}

impl Guarded {
    #[inline]
    fn new(call: Call) -> Self {
        Self { call, step: Step::Guards, write: None, sender: None }
    }

    /// Asks the lookup what the request is for. Gives `None` if it is for another route.
    #[inline]
    pub(super) fn poll_begin<L: Lookup<Req, Res, Err>, Req, Res, Err>(
        config: &Config<L>,
        lookup_state: &mut L::State,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Self>> {
        let Config { state, lookup, .. } = config;
        // With a confirm query, the calm path does the work of this short cut.
        let early_url: Option<u64> =
            if state.confirm().is_none() { url_hash(config, request) } else { None };
        if let Some(url) = early_url
            && state.found_lately.is_always_found(url)
        {
            return Poll::Ready(Some(Self::new(Call::found_url(context(config, request), url))));
        }
        let intent: Intent<L::Key> = ready!(lookup.poll_intent(lookup_state, request, cx));
        let may_be_told: bool = matches!(intent, Intent::Read(_));
        let guarded: Self = match intent {
            Intent::Read(key) | Intent::UndisclosedRead(key) => {
                let purpose: Purpose =
                    if lookup.reads_list() { Purpose::List } else { Purpose::Read };
                let read: KeyedRequest = KeyedRequest::new(state, key, purpose, may_be_told);
                let url = || early_url.or_else(|| url_hash(config, request));
                let credentials = || lookup.credentials(lookup_state, request);
                Self::new(Call::read(state, context(config, request), read, url, credentials))
            }
            Intent::Write(key) => Self::write(config, request, key, Reach::Creates, false),
            Intent::WriteAnywhere(key) => {
                Self::write(config, request, key, Reach::CreatesAnything, false)
            }
            Intent::Delete(key) => Self::write(config, request, key, Reach::Changes, false),
            // It may name a new record in its answer, or show as a check that its own is unannounced.
            Intent::WriteToExisting(key) => Self::write(config, request, key, Reach::Creates, true),
            Intent::Unreadable => Self::new(Call::unreadable_read(state, context(config, request))),
            Intent::Other => Self::new(Call::other(context(config, request))),
            Intent::Foreign => return Poll::Ready(None),
        };
        Poll::Ready(Some(guarded))
    }

    #[inline(never)]
    fn write<L: Lookup<Req, Res, Err>, Req, Res, Err>(
        config: &Config<L>,
        request: &Req,
        key: EncodedKey<L::Key>,
        reach: Reach,
        must_exist: bool,
    ) -> Self {
        let Config { state, lookup, stages, .. } = config;
        let may_be_told: bool = must_exist || lookup.is_disclosed_write(request);
        let keyed: KeyedRequest = KeyedRequest::new(state, key, Purpose::Write, may_be_told);
        let write: Option<Box<Write>> = if stages.guards() {
            Write::new(state, reach, keyed.key()).map(Box::new)
        } else {
            None
        };
        Self { write, ..Self::new(Call::write(state, context(config, request), keyed, must_exist)) }
    }

    /// Gives the layer's own answer, which ends the call, or `None` when the inner service must be called.
    #[inline]
    pub(super) fn poll_request<L: Lookup<Req, Res, Err>, Req, Res, Err>(
        &mut self,
        config: &Config<L>,
        lookup_state: &mut L::State,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Own<L::Response, Err>>> {
        let Config { state, lookup, stages, .. } = config;
        if let Step::Guards = self.step {
            let protocol =
                &mut LookupProtocol { config, lookup_state, request, answer: PhantomData };
            if let Some(own) = ready!(self.call.poll_guards(state, protocol, cx)) {
                self.call.end(state, own.outcome, None, || sender(&**lookup, request));
                return Poll::Ready(Some((own.answer, own.outcome)));
            }
            self.step = Step::Limit;
        }
        if let Step::Limit = self.step {
            let refusals = lookup.refusals();
            let is_admitted: bool = ready!(self.call.poll_limit(state, refusals.is_some(), cx));
            if !is_admitted && let Some(refusals) = refusals {
                // First, since a panic in the user's closure ends the call too.
                let refusal: Result<L::Response, Err> = refusals.refusal_for(request);
                self.call.end(state, Outcome::Refused, None, || sender(&**lookup, request));
                return Poll::Ready(Some((refusal, Outcome::Refused)));
            }
            // The inner service takes the request, so keep what its answer will need of it.
            if self.call.would_store()
                && let Some(replays) = lookup.replays()
            {
                replays.keep(lookup_state, request);
            }
            if stages.count && refusals.is_some() && !self.call.is_key_known() {
                self.sender = Some(Box::new(sender(&**lookup, request)));
            }
            self.step = Step::Verdict;
        }
        Poll::Ready(None)
    }

    /// The inner service is about to get the request. Returns the tag of the write, if it is one.
    #[inline]
    pub(super) fn begin_write(&mut self) -> Tag {
        self.write.as_mut()?.begin()
    }

    /// Ends the call with the inner service's answer, once that is stored or announced.
    #[inline(never)]
    pub(super) fn poll_answer<L: Lookup<Req, Res, Err>, Req, Res, Err>(
        &mut self,
        config: &Config<L>,
        lookup_state: &L::State,
        scope: &mut Scope,
        answer: &mut Result<L::Response, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome> {
        let Config { state, lookup, .. } = config;
        let verdict: Verdict = loop {
            match &mut self.step {
                Step::Guards | Step::Limit | Step::Verdict => {
                    let verdict: Verdict = ready!(lookup.poll_verdict(lookup_state, answer, cx));
                    if let Some(write) = &mut self.write
                        && let Some(announcement) =
                            write.end(lookup.writes(), lookup_state, answer, verdict)
                    {
                        self.step = Step::Announce(announcement, verdict);
                    } else if verdict == Verdict::Absent && self.call.would_store() {
                        self.step = Step::Store(LazyTimeout::default());
                    } else {
                        break verdict;
                    }
                }
                Step::Store(timeout) => {
                    let Some(replays) = lookup.replays() else { break Verdict::Absent };
                    let beneath: Option<Outcome> =
                        outcome_beneath(scope, answer.as_ref().ok().and_then(L::outcome));
                    let captured = if beneath.is_some_and(Outcome::is_absorbed)
                        || self.call.rests_on_other_key(scope)
                    {
                        Err(NotStored::SecondHand)
                    } else if let Poll::Ready(captured) =
                        replays.poll_capture(lookup_state, answer, cx)
                    {
                        captured
                    } else {
                        ready!(timeout.poll_elapsed(CAPTURE_TIME, cx));
                        Err(NotStored::Incomplete)
                    };
                    self.call.store(state, captured);
                    break Verdict::Absent;
                }
                Step::Announce(announcement, verdict) => {
                    // A failure is logged and counted, and the write stands.
                    let _ = ready!(announcement.poll_unpin(cx));
                    break *verdict;
                }
            }
        };
        let carried: Option<Outcome> = answer.as_ref().ok().and_then(L::outcome);
        let outcome: Outcome = outcome_with_notes(self.call.outcome_of(verdict), scope, carried);
        self.call.forget_key_if_other_missed(scope);
        let sender = || self.sender.as_deref().copied().unwrap_or_default();
        self.call.end(state, outcome, Some(verdict), sender);
        Poll::Ready(outcome)
    }

    pub(super) fn end_dropped(&mut self, state: &Arc<KeyspaceState>) {
        if matches!(self.step, Step::Guards | Step::Limit) {
            state.counters.event(Event::GivenUpWaiting);
        }
        self.call.end(state, Outcome::of_dropped_call(), None, Sender::default);
    }
}

/// Made once the request has been read, so that a slow body is not taken for slow storage.
#[inline]
fn context<L: Lookup<Req, Res, Err>, Req, Res, Err>(
    config: &Config<L>,
    request: &Req,
) -> CallContext {
    let caller: Option<CallerId> = caller(&*config.lookup, request).as_ref().map(Caller::id);
    CallContext::new(&config.state, config.stages, caller)
}

/// For a read whose URL decides its key, in a layer that does more than count.
#[inline]
fn url_hash<L: Lookup<Req, Res, Err>, Req, Res, Err>(
    config: &Config<L>,
    request: &Req,
) -> Option<u64> {
    if !config.stages.protects() {
        return None;
    }
    Some(config.url_hasher.hash_one(config.lookup.url(request)?))
}
