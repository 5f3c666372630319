use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use super::fill::{Fill, Plan, plan};
use crate::absences::{Landing, Role};
use crate::clock::Patience;
use crate::guard::call::{Call, label, settle};
use crate::guard::future::guard_future;
use crate::guard::mount::Mount;
use crate::guard::scope::{self, Filling};
use crate::guard::{Answer, Guarded, Read};
use crate::key::Digest;
use crate::keyspace::core::Subject;
use crate::lookup::{Lookup, Variant, Verdict};
use crate::outcome::{NotStored, Outcome, PassReason};
use crate::stats::Counter;

/// How long an absent answer is held back for the rest of its body.
const CAPTURE_TIME: Duration = Duration::from_secs(1);

guard_future! {
    /// The future of [`NegativeCache`](super::NegativeCache).
    CachedRead
}

/// A request that waits for another's lookup of the same key and variant.
pub(crate) struct Waiter<S, L, State, Req> {
    landing: Landing,
    patience: Patience,
    mount: Arc<Mount<L>>,
    variant: Digest,
    key: Box<[u8]>,
    inner: S,
    state: State,
    request: Req,
}

pin_project! {
    #[project = CachedReadProj]
    pub(crate) enum CachedRead<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        Waiting { waiter: Option<Box<Waiter<S, L, L::State, Req>>> },
        Calling {
            #[pin]
            call: Call<Oneshot<S, Req>, Answer<S, L, Req>>,
            fill: Fill<L>,
            filling: Filling,
            state: L::State,
            // An absent answer whose body is still arriving.
            capturing: Option<Box<(Answer<S, L, Req>, Patience)>>,
        },
    }
}

impl<S, L, Req> Read<S, L, Req> for CachedRead<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    fn passed(reason: PassReason) -> Counter {
        Counter::CachePassed(reason)
    }

    #[inline]
    fn begin(
        mount: &Arc<Mount<L>>,
        inner: &S,
        state: L::State,
        subject: Subject<'_>,
        mut request: Req,
    ) -> Guarded<Self, S, L, Req> {
        let Mount { core, lookup, .. } = &**mount;

        let mut variant = Variant::of(subject.digest, mount.service);
        lookup.variant(&state, &mut request, &mut variant);
        let variant = variant.digest();
        let replay = |absence: &_, age| lookup.replay(absence, &request, age);

        let ticket = match plan(core, subject, variant, replay) {
            Plan::Hit(answer) => return Guarded::answered(answer, Outcome::NegativeHit),
            Plan::Pass(reason) => return Guarded::unsure(mount, inner, request, reason),
            Plan::Fill(ticket) => ticket,
        };
        let role = if scope::is_filling(ticket.slot) {
            Role::Alone
        } else {
            core.absences.flights.join(ticket.slot)
        };
        let fill = match role {
            Role::Waiter(landing) => {
                let (mount, inner, patience) = (mount.clone(), inner.clone(), Patience::default());
                let key = subject.key.into();
                let waiter =
                    Waiter { landing, patience, mount, variant, key, inner, state, request };
                return Guarded::Read { read: Self::Waiting { waiter: Some(Box::new(waiter)) } };
            }
            Role::Leader => {
                let fill = Fill::leading(mount.clone(), ticket);
                if core.absences.was_stored_lately(subject.digest) {
                    // The leader before may have landed between the probe and the join.
                    if let Plan::Hit(answer) = plan(core, subject, variant, replay) {
                        return Guarded::answered(answer, Outcome::NegativeHit);
                    }
                    lookup.note_split(&request);
                }
                fill
            }
            Role::Alone => Fill::alone(mount.clone(), Some(ticket)),
            Role::TableFull => {
                core.stats.add(Self::passed(PassReason::TooManyInFlight));
                Fill::alone(mount.clone(), Some(ticket))
            }
        };
        Guarded::Read { read: Self::calling(fill, inner.clone(), state, request) }
    }
}

impl<S, L, Req> CachedRead<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    fn calling(fill: Fill<L>, inner: S, mut state: L::State, request: Req) -> Self {
        fill.mount.lookup.keep(&mut state, &request);
        Self::Calling {
            call: Call::new(Oneshot::new(inner, request)),
            filling: fill.scope(),
            fill,
            state,
            capturing: None,
        }
    }

    /// A waiter takes only what the cache holds, so an answer that could not be stored is never
    /// shared. It does not wait twice.
    fn after_waiting(waiter: Waiter<S, L, L::State, Req>) -> ControlFlow<Answer<S, L, Req>, Self> {
        let Waiter { mount, variant, key, inner, state, request, .. } = waiter;
        let replay = |absence: &_, age| mount.lookup.replay(absence, &request, age);
        let ticket = match plan(&mount.core, mount.core.subject(&key), variant, replay) {
            Plan::Hit(mut answer) => {
                label::<L, Req, _, _>(&mut answer, Outcome::Coalesced);

                return ControlFlow::Break(answer);
            }
            Plan::Pass(reason) => {
                mount.core.stats.add(Counter::CachePassed(reason));
                None
            }
            Plan::Fill(ticket) => Some(ticket),
        };
        ControlFlow::Continue(Self::calling(
            Fill::after_waiting(mount, ticket),
            inner,
            state,
            request,
        ))
    }
}

impl<S, L, Req> Future for CachedRead<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = (Answer<S, L, Req>, Outcome);

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                CachedReadProj::Waiting { waiter } => {
                    let waiting = waiter.as_mut().expect("polled after completion");
                    if waiting.landing.poll_unpin(cx).is_pending() {
                        let core = &waiting.mount.core;
                        ready!(waiting.patience.poll_spent(core.absences.settings.max_wait, cx));
                        core.stats.add(Counter::CachePassed(PassReason::WaitTimedOut));
                    }
                    match Self::after_waiting(*waiter.take().expect("just polled")) {
                        ControlFlow::Break(answer) => {
                            return Poll::Ready((answer, Outcome::Coalesced));
                        }
                        ControlFlow::Continue(calling) => self.set(calling),
                    }
                }
                CachedReadProj::Calling { call, fill, filling, state, capturing } => {
                    let lookup = &*fill.mount.lookup;
                    let (mut answer, mut patience) = match capturing.take() {
                        Some(capturing) => *capturing,
                        None => match ready!(filling.listen(|| call.poll(lookup, cx))) {
                            (answer, Verdict::Absent) => (answer, Patience::default()),
                            (mut answer, verdict) => {
                                fill.end_with(verdict);
                                let outcome = settle::<L, Req, _, _>(&mut answer, verdict, None);
                                return Poll::Ready((answer, outcome));
                            }
                        },
                    };
                    let carried = answer.as_ref().ok().and_then(L::outcome);
                    let captured = if filling.is_second_hand(carried) {
                        Err(NotStored::SecondHand)
                    } else if let Poll::Ready(captured) =
                        lookup.poll_capture(state, &mut answer, cx)
                    {
                        captured
                    } else if patience.poll_spent(CAPTURE_TIME, cx).is_ready() {
                        Err(NotStored::Incomplete)
                    } else {
                        *capturing = Some(Box::new((answer, patience)));
                        return Poll::Pending;
                    };
                    fill.store(captured);
                    let outcome = settle::<L, Req, _, _>(&mut answer, Verdict::Absent, None);
                    return Poll::Ready((answer, outcome));
                }
            }
        }
    }
}
