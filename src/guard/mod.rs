//! What the layers have in common. A guard says only what to do with a read.

pub(crate) mod call;
pub(crate) mod future;
pub(crate) mod mount;
pub(crate) mod scope;
mod write;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use self::call::{Call, label, settle, settle_other};
use self::mount::Mount;
use self::write::{Reach, Target, Write};
use crate::keyspace::core::Subject;
use crate::lookup::{Intent, Lookup};
use crate::outcome::{Outcome, PassReason};
use crate::stats::Counter;

pub(crate) type Answer<S, L, Req> = Result<
    <L as Lookup<Req, <S as Service<Req>>::Response, <S as Service<Req>>::Error>>::Response,
    <S as Service<Req>>::Error,
>;

/// Most requests show their intent at once, so that `call` can decide without cloning anything.
#[inline]
pub(crate) fn intent_now<L, Req, Res, Err>(
    lookup: &L,
    state: &mut L::State,
    request: &mut Req,
) -> Poll<Intent<L::Key>>
where
    L: Lookup<Req, Res, Err>,
{
    lookup.poll_intent(state, request, &mut Context::from_waker(Waker::noop()))
}

/// A request whose intent needs more of its body.
pub(crate) struct Unread<S, L, State, Req> {
    pub(crate) mount: Arc<Mount<L>>,
    pub(crate) inner: S,
    pub(crate) state: State,
    pub(crate) request: Req,
}

/// The future in which one guard sees a read through.
pub(crate) trait Read<S, L, Req>:
    Future<Output = (Answer<S, L, Req>, Outcome)> + Sized
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    fn passed(reason: PassReason) -> Counter;

    fn begin(
        mount: &Arc<Mount<L>>,
        inner: &S,
        state: L::State,
        subject: Subject<'_>,
        request: Req,
    ) -> Guarded<Self, S, L, Req>;
}

pin_project! {
    #[project = GuardedProj]
    pub(crate) enum Guarded<R, S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        Unread { unread: Option<Box<Unread<S, L, L::State, Req>>> },
        Answered { answer: Option<Answer<S, L, Req>>, outcome: Outcome },
        Read { #[pin] read: R },
        Write { write: Pin<Box<Write<S, L, Req>>> },
        Passed {
            #[pin]
            call: Call<Oneshot<S, Req>, Answer<S, L, Req>>,
            mount: Arc<Mount<L>>,
            is_lookup: bool,
        },
        Foreign { #[pin] future: Oneshot<S, Req> },
    }
}

impl<R, S, L, Req> Guarded<R, S, L, Req>
where
    R: Read<S, L, Req>,
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    /// Calls `begin` now if the request shows its intent, and otherwise leaves that to `poll`.
    #[inline]
    pub(crate) fn new(
        mount: &Arc<Mount<L>>,
        inner: &S,
        mut request: Req,
        begin: impl FnOnce(&Arc<Mount<L>>, &S, L::State, Intent<L::Key>, Req) -> Self,
    ) -> Self {
        let mut state = L::State::default();
        match intent_now(&*mount.lookup, &mut state, &mut request) {
            Poll::Ready(intent) => begin(mount, inner, state, intent, request),
            Poll::Pending => {
                let unread = Unread { mount: mount.clone(), inner: inner.clone(), state, request };
                Self::Unread { unread: Some(Box::new(unread)) }
            }
        }
    }

    #[inline]
    pub(crate) fn begin(
        mount: &Arc<Mount<L>>,
        inner: &S,
        state: L::State,
        intent: Intent<L::Key>,
        request: Req,
    ) -> Self {
        let target = match intent {
            Intent::Read(ref key) => {
                return R::begin(mount, inner, state, mount.core.subject(key.as_bytes()), request);
            }
            Intent::Unreadable => {
                return Self::unsure(mount, inner, request, PassReason::KeyUnreadable);
            }
            Intent::Foreign => {
                return Self::Foreign { future: Oneshot::new(inner.clone(), request) };
            }
            Intent::Write(key) => Target::new(&mount.core, Reach::Creates, key),
            Intent::WriteAnywhere(key) => Target::new(&mount.core, Reach::CreatesAnything, key),
            Intent::Delete(key) => Target::new(&mount.core, Reach::Deletes, key),
            Intent::Other => None,
        };
        match target {
            Some(target) => Self::Write {
                write: Box::pin(Write::new(mount.clone(), inner.clone(), state, target, request)),
            },
            None => Self::pass(mount, inner, request, false),
        }
    }

    fn pass(mount: &Arc<Mount<L>>, inner: &S, request: Req, is_lookup: bool) -> Self {
        Self::Passed {
            call: Call::new(Oneshot::new(inner.clone(), request)),
            mount: mount.clone(),
            is_lookup,
        }
    }

    pub(crate) fn unsure(
        mount: &Arc<Mount<L>>,
        inner: &S,
        request: Req,
        reason: PassReason,
    ) -> Self {
        mount.core.stats.add(R::passed(reason));
        Self::pass(mount, inner, request, true)
    }

    #[inline]
    pub(crate) fn answered(mut answer: Answer<S, L, Req>, outcome: Outcome) -> Self {
        label::<L, Req, _, _>(&mut answer, outcome);
        Self::Answered { answer: Some(answer), outcome }
    }

    /// A foreign request ends as `Other`, with nothing put on its response.
    #[inline]
    pub(crate) fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut begin: impl FnMut(&Arc<Mount<L>>, &S, L::State, Intent<L::Key>, Req) -> Self,
    ) -> Poll<(Answer<S, L, Req>, Outcome)> {
        loop {
            match self.as_mut().project() {
                GuardedProj::Unread { unread } => {
                    let Unread { mount, state, request, .. } =
                        &mut **unread.as_mut().expect("polled after a panic");
                    let intent = ready!(mount.lookup.poll_intent(state, request, cx));
                    let Unread { mount, inner, state, request } =
                        *unread.take().expect("just read");
                    self.set(begin(&mount, &inner, state, intent, request));
                }
                GuardedProj::Answered { answer, outcome } => {
                    return Poll::Ready((
                        answer.take().expect("polled after completion"),
                        *outcome,
                    ));
                }
                GuardedProj::Read { read } => return read.poll(cx),
                GuardedProj::Write { write } => return write.as_mut().poll(cx),
                GuardedProj::Passed { call, mount, is_lookup } => {
                    let (mut answer, verdict) = ready!(call.poll(&*mount.lookup, cx));
                    let outcome = if *is_lookup {
                        settle::<L, Req, _, _>(&mut answer, verdict, None)
                    } else {
                        settle_other::<L, Req, _, _>(&mut answer, verdict)
                    };
                    return Poll::Ready((answer, outcome));
                }
                GuardedProj::Foreign { future } => {
                    return future.poll(cx).map(|answer| (answer.map(L::forward), Outcome::Other));
                }
            }
        }
    }
}
