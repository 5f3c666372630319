use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::Service;

use super::tally::Tally;
use crate::guard::call::{Call, settle, settle_other};
use crate::guard::mount::{Mount, common_impls};
use crate::guard::scope::Note;
use crate::guard::{Answer, Unread, intent_now};
use crate::lookup::{Intent, Lookup};

pin_project! {
    /// The future of [`HitRate`](super::HitRate).
    pub struct ResponseFuture<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        stage: Stage<S, L, Req>,
        tally: Tally<L>,
        note: Note,
    }
}

pin_project! {
    #[project = StageProj]
    enum Stage<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        Unread { unread: Option<Box<Unread<S, L, L::State, Req>>> },
        Called { #[pin] call: Call<S::Future, Answer<S, L, Req>>, is_lookup: bool },
        Foreign { #[pin] future: S::Future },
    }
}

impl<S, L, Req> ResponseFuture<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    pub(super) fn new(mount: &Arc<Mount<L>>, inner: &mut S, mut request: Req) -> Self {
        let mut state = L::State::default();
        let mut note = Note::new(&mount.core);
        let mut tally = Tally::new(mount);
        let stage = match intent_now(&*mount.lookup, &mut state, &mut request) {
            Poll::Ready(intent) => Self::call(&mut tally, &mut note, intent, inner, request),
            Poll::Pending => {
                // The service that was readied goes with the request.
                let inner = mem::replace(inner, inner.clone());
                Stage::Unread {
                    unread: Some(Box::new(Unread { mount: mount.clone(), inner, state, request })),
                }
            }
        };
        Self { stage, tally, note }
    }

    #[inline]
    fn call(
        tally: &mut Tally<L>,
        note: &mut Note,
        intent: Intent<L::Key>,
        inner: &mut S,
        request: Req,
    ) -> Stage<S, L, Req> {
        if let Intent::Foreign = intent {
            tally.skip();
            return Stage::Foreign { future: inner.call(request) };
        }
        let is_lookup = matches!(intent, Intent::Read(_) | Intent::Unreadable);
        if let Intent::Read(key) = intent {
            tally.key = Some(key);
        }
        Stage::Called { call: Call::new(note.listen(|| inner.call(request))), is_lookup }
    }
}

impl<S, L, Req> Future for ResponseFuture<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = Result<L::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let lookup = &*this.tally.mount.lookup;
            match this.stage.as_mut().project() {
                StageProj::Unread { unread } => {
                    let reading = unread.as_mut().expect("polled after a panic");
                    let intent =
                        ready!(lookup.poll_intent(&mut reading.state, &mut reading.request, cx));
                    let Unread { mut inner, request, .. } = *unread.take().expect("just read");
                    this.stage.set(Self::call(this.tally, this.note, intent, &mut inner, request));
                }
                StageProj::Called { call, is_lookup } => {
                    let (mut answer, verdict) = ready!(this.note.listen(|| call.poll(lookup, cx)));
                    let outcome = if *is_lookup {
                        settle::<L, Req, _, _>(&mut answer, verdict, this.note.outcome)
                    } else {
                        settle_other::<L, Req, _, _>(&mut answer, verdict)
                    };
                    this.tally.count(outcome);
                    return Poll::Ready(answer);
                }
                StageProj::Foreign { future } => return future.poll(cx).map_ok(L::forward),
            }
        }
    }
}

common_impls!(future ResponseFuture);
