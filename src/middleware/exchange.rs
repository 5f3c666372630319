//! What a layer does with one request before the inner service sees it, and with the answer after.
//!
//! This file sorts the request into its kind. [`Guarded`] is the kind that takes the full path.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_service::Service;

use super::config::Config;
use super::guarded::Guarded;
use super::nesting::{outcome_with_notes, tell_outer_layer};
use crate::confirm::calm::CalmRead;
use crate::keyspace::call::counted::{begin_calm_read, count_answer, end_calm_read};
use crate::lookup::{Lookup, Verdict};
use crate::outcome::Outcome;
use crate::scope::Scope;

pub(super) type Answer<S, L, Req> = Result<
    <L as Lookup<Req, <S as Service<Req>>::Response, <S as Service<Req>>::Error>>::Response,
    <S as Service<Req>>::Error,
>;

#[expect(clippy::large_enum_variant, reason = "a box would cost each known key an allocation")]
enum Kind {
    /// The lookup has yet to say what the request is for. It may have to read the body first.
    Unsorted,
    /// A read in a calm, of which only the answer is counted.
    Counted,
    Guarded(Guarded),
    /// The request is for another route, or its call has ended.
    None,
}

/// Ends its call exactly once, even if it is dropped.
pub(super) struct Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    pub(super) config: Arc<Config<L>>,
    lookup_state: L::State,
    kind: Kind,
    scope: Scope,
    /// Whether the calm counts this among its unanswered reads.
    began_in_calm: bool,
}

impl<S, L, Req> Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    pub(super) fn new(config: Arc<Config<L>>, request: &mut Req) -> Self {
        let Config { state, lookup, stages, .. } = &*config;
        let calm_read: Option<CalmRead> =
            begin_calm_read(state, *stages, || lookup.is_disclosed_read(request));
        Self {
            kind: if calm_read == Some(CalmRead::OnlyCounted) {
                Kind::Counted
            } else {
                Kind::Unsorted
            },
            lookup_state: L::State::default(),
            scope: Scope { keyspace: state.tag(), ..Scope::NONE },
            began_in_calm: calm_read.is_some(),
            config,
        }
    }

    /// Gives the layer's own answer, or `None` when the inner service must be called.
    #[inline]
    pub(super) fn poll_request(
        &mut self,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Answer<S, L, Req>>> {
        match self.kind {
            Kind::Counted | Kind::None => Poll::Ready(None),
            Kind::Unsorted | Kind::Guarded(_) => self.poll_full_path(request, cx),
        }
    }

    /// Out of line, so that the calm path stays short.
    #[inline(never)]
    fn poll_full_path(
        &mut self,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Answer<S, L, Req>>> {
        let config: &Config<L> = &self.config;
        if let Kind::Unsorted = self.kind {
            let guarded: Option<Guarded> =
                ready!(Guarded::poll_begin(config, &mut self.lookup_state, request, cx));
            self.kind = guarded.map_or(Kind::None, Kind::Guarded);
        }
        let Kind::Guarded(guarded) = &mut self.kind else { return Poll::Ready(None) };
        let Some((answer, outcome)) =
            ready!(guarded.poll_request(config, &mut self.lookup_state, request, cx))
        else {
            self.scope = guarded.call.scope(&config.state);
            return Poll::Ready(None);
        };
        self.scope.key = guarded.call.key_tag();
        self.scope.outcome = Some(outcome);
        self.finish();
        Poll::Ready(Some(answer))
    }

    #[inline]
    pub(super) fn call(&mut self, inner: &mut S, request: Req) -> S::Future {
        // For `call` alone: a handler that writes the key through a guard of its own may read it
        // back before this write ends.
        if let Kind::Guarded(guarded) = &mut self.kind {
            self.scope.announced_write = guarded.begin_write();
        }
        let future: S::Future = self.in_scope(|| inner.call(request));
        self.scope.announced_write = None;
        future
    }

    /// Runs the inner service where it and the layers beneath can say how the call ended.
    #[inline]
    pub(super) fn in_scope<R>(&mut self, work: impl FnOnce() -> R) -> R {
        // What the handler notes on another route is for that route's layer.
        if let Kind::None = self.kind { work() } else { self.scope.enter(work) }
    }

    /// Takes the inner service's answer, or the layer's own, and is ready when that may be returned.
    #[inline]
    pub(super) fn poll_answer(
        &mut self,
        answer: &mut Answer<S, L, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let config: &Config<L> = &self.config;
        let outcome: Outcome = match &mut self.kind {
            Kind::Counted => {
                let verdict: Verdict =
                    ready!(config.lookup.poll_verdict(&self.lookup_state, answer, cx));
                let carried: Option<Outcome> = answer.as_ref().ok().and_then(L::outcome);
                let outcome: Outcome =
                    outcome_with_notes(Outcome::of_read(verdict), &mut self.scope, carried);
                count_answer(&config.state, outcome, Some(verdict));
                outcome
            }
            Kind::Guarded(guarded) => {
                ready!(guarded.poll_answer(config, &self.lookup_state, &mut self.scope, answer, cx))
            }
            // Only the layer's own answer has an outcome by now.
            Kind::Unsorted | Kind::None => match self.scope.outcome {
                Some(outcome) => outcome,
                None => return Poll::Ready(()),
            },
        };
        if let Ok(response) = answer {
            config.lookup.set_outcome(response, outcome);
        }
        tell_outer_layer(config, &self.scope, outcome);
        self.finish();
        Poll::Ready(())
    }

    #[inline]
    fn finish(&mut self) {
        self.kind = Kind::None;
        if self.began_in_calm {
            self.began_in_calm = false;
            end_calm_read(&self.config.state);
        }
    }

    #[cold]
    fn end_dropped(&mut self) {
        let Config { state, stages, .. } = &*self.config;
        match &mut self.kind {
            Kind::Guarded(guarded) => guarded.end_dropped(state),
            Kind::Counted | Kind::Unsorted if stages.count => {
                state.observer.count(Outcome::of_dropped_call())
            }
            Kind::Counted | Kind::Unsorted | Kind::None => {}
        }
        self.finish();
    }
}

impl<S, L, Req> Drop for Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    fn drop(&mut self) {
        if self.began_in_calm || !matches!(self.kind, Kind::None) {
            self.end_dropped();
        }
    }
}
