//! A call of the inner service, up to the verdict on its answer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::scope;
use crate::lookup::{Lookup, Verdict};
use crate::outcome::Outcome;

pin_project! {
    pub(crate) struct Call<F, A> {
        #[pin]
        future: Option<F>,
        // Only while the lookup waits for the start of the body.
        unjudged: Option<Box<A>>,
    }
}

impl<F, A> Call<F, A> {
    #[inline]
    pub(crate) fn new(future: F) -> Self {
        Self { future: Some(future), unjudged: None }
    }
}

impl<F, Out, Err> Call<F, Result<Out, Err>> {
    #[inline]
    pub(crate) fn poll<L, Req, Res>(
        self: Pin<&mut Self>,
        lookup: &L,
        cx: &mut Context<'_>,
    ) -> Poll<(Result<Out, Err>, Verdict)>
    where
        F: Future<Output = Result<Res, Err>>,
        L: Lookup<Req, Res, Err, Response = Out>,
    {
        let mut this = self.project();
        let mut answer = match this.future.as_mut().as_pin_mut() {
            Some(future) => ready!(future.poll(cx)).map(L::forward),
            None => *this.unjudged.take().expect("polled after completion"),
        };
        // Frees any permit that the inner future holds.
        this.future.set(None);
        match lookup.poll_verdict(&mut answer, cx) {
            Poll::Ready(verdict) => Poll::Ready((answer, verdict)),
            Poll::Pending => {
                *this.unjudged = Some(Box::new(answer));
                Poll::Pending
            }
        }
    }
}

/// The outcome of a lookup that this layer handed on, which is also put on the response.
#[inline]
pub(crate) fn settle<L, Req, Res, Err>(
    answer: &mut Result<L::Response, Err>,
    verdict: Verdict,
    noted: Option<Outcome>,
) -> Outcome
where
    L: Lookup<Req, Res, Err>,
{
    let carried = answer.as_ref().ok().and_then(L::outcome);
    let outcome = match (verdict, noted.or(carried)) {
        (Verdict::Found, Some(Outcome::CacheHit)) => Outcome::CacheHit,
        (Verdict::Found, _) => Outcome::StorageHit,
        // The application's own negative entry must not inflate its hit rate.
        (Verdict::Absent, Some(Outcome::CacheHit)) => Outcome::NegativeHit,
        (Verdict::Absent, Some(outcome)) if outcome.is_absorbed() => outcome,
        (Verdict::Absent, _) => Outcome::EmptyHit,
        (Verdict::Error, _) => Outcome::Error,
        (Verdict::Other, _) => Outcome::Other,
    };
    if carried.is_none() && outcome == Outcome::EmptyHit {
        scope::note_first_miss();
    }
    if carried != Some(outcome) {
        label::<L, Req, Res, Err>(answer, outcome);
    }
    outcome
}

/// As [`settle`], for a call that was no lookup.
pub(crate) fn settle_other<L, Req, Res, Err>(
    answer: &mut Result<L::Response, Err>,
    verdict: Verdict,
) -> Outcome
where
    L: Lookup<Req, Res, Err>,
{
    settle::<L, Req, Res, Err>(
        answer,
        if verdict == Verdict::Error { verdict } else { Verdict::Other },
        None,
    )
}

#[inline]
pub(crate) fn label<L, Req, Res, Err>(answer: &mut Result<L::Response, Err>, outcome: Outcome)
where
    L: Lookup<Req, Res, Err>,
{
    if let Ok(response) = answer {
        L::set_outcome(response, outcome);
    }
}
