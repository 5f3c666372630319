//! Moves a request to the inner service, and the answer back.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::config::Config;
use super::exchange::{Answer, Exchange};
use crate::lookup::Lookup;

pin_project! {
    /// The future of [`MissGuard`](crate::MissGuard).
    pub struct ResponseFuture<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        state: State<S, Req, S::Future, Answer<S, L, Req>>,
        exchange: Exchange<S, L, Req>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, Req, F, A> {
        // The request is being decided, or waits for the inner service to be ready.
        Holding { held: Option<(S, Req)> },
        Calling { #[pin] future: F },
        // The answer is being read, stored or announced.
        Answering { answer: Option<A> },
    }
}

impl<S, L, Req> ResponseFuture<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    /// Most requests are decided at once, so a guard's own answer clones nothing.
    #[inline]
    pub(super) fn new(config: Arc<Config<L>>, inner: &mut S, mut request: Req) -> Self {
        let inner_is_ready = !config.stages.protects();
        let mut exchange = Exchange::new(config, &mut request);
        let cx = &mut Context::from_waker(Waker::noop());
        // A service that has been polled may hold a permit, so it goes with the request.
        let take = |inner: &mut S| mem::replace(inner, inner.clone());
        let state = match exchange.poll_request(&mut request, cx) {
            Poll::Ready(Some(answer)) => State::Answering { answer: Some(answer) },
            Poll::Ready(None) if inner_is_ready => {
                State::Calling { future: exchange.call(inner, request) }
            }
            // Most services are ready at once, and then need no clone.
            Poll::Ready(None) => match inner.poll_ready(cx) {
                Poll::Ready(Ok(())) => State::Calling { future: exchange.call(inner, request) },
                Poll::Ready(Err(error)) => {
                    drop(take(inner));
                    failed(&exchange.config, error)
                }
                Poll::Pending => State::Holding { held: Some((take(inner), request)) },
            },
            Poll::Pending => State::Holding { held: Some((take(inner), request)) },
        };
        Self { state, exchange }
    }
}

fn failed<S, L, Req, F, T, E>(config: &Config<L>, error: E) -> State<S, Req, F, Result<T, E>> {
    config.inner_has_failed.store(true, Relaxed);
    State::Answering { answer: Some(Err(error)) }
}

impl<S, L, Req> Future for ResponseFuture<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = Result<L::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const ENDED: &str = "polled after completion";
        let mut this = self.project();
        loop {
            let next = match this.state.as_mut().project() {
                StateProjection::Holding { held } => {
                    let (inner, request) = held.as_mut().expect(ENDED);
                    if let answer @ Some(_) = ready!(this.exchange.poll_request(request, cx)) {
                        State::Answering { answer }
                    } else if let Err(error) = ready!(inner.poll_ready(cx)) {
                        failed(&this.exchange.config, error)
                    } else {
                        let (mut inner, request) = held.take().expect(ENDED);
                        State::Calling { future: this.exchange.call(&mut inner, request) }
                    }
                }
                StateProjection::Calling { future } => {
                    let answer = ready!(this.exchange.in_scope(|| future.poll(cx)));
                    State::Answering { answer: Some(answer.map(L::forward)) }
                }
                StateProjection::Answering { answer } => {
                    ready!(this.exchange.poll_answer(answer.as_mut().expect(ENDED), cx));
                    return Poll::Ready(answer.take().expect(ENDED));
                }
            };
            this.state.set(next);
        }
    }
}

impl<S, L, Req> fmt::Debug for ResponseFuture<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
