use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use super::screen::Judged;
use crate::guard::call::{Call, settle};
use crate::guard::future::guard_future;
use crate::guard::mount::Mount;
use crate::guard::{Answer, Guarded, Read};
use crate::keyspace::core::Subject;
use crate::lookup::Lookup;
use crate::outcome::{Outcome, PassReason};
use crate::stats::Counter;

guard_future! {
    /// The future of [`BloomGuard`](super::BloomGuard).
    FilteredRead
}

pin_project! {
    /// A read that the filter did not reject.
    pub(crate) struct FilteredRead<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        call: Call<Oneshot<S, Req>, Answer<S, L, Req>>,
        mount: Arc<Mount<L>>,
        judged: Judged,
    }
}

impl<S, L, Req> Read<S, L, Req> for FilteredRead<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    fn passed(reason: PassReason) -> Counter {
        Counter::FilterPassed(reason)
    }

    #[inline]
    fn begin(
        mount: &Arc<Mount<L>>,
        inner: &S,
        state: L::State,
        subject: Subject<'_>,
        mut request: Req,
    ) -> Guarded<Self, S, L, Req> {
        let mut judged = Judged::Unsure;
        if let Some(rejection) = judged.screen(mount, &state, subject, &mut request) {
            return Guarded::answered(rejection, Outcome::Rejected);
        }
        let call = Call::new(Oneshot::new(inner.clone(), request));
        Guarded::Read { read: Self { call, mount: mount.clone(), judged } }
    }
}

impl<S, L, Req> Future for FilteredRead<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = (Answer<S, L, Req>, Outcome);

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Mount { core, lookup, .. } = &**this.mount;
        let (mut answer, verdict) = ready!(this.call.poll(&**lookup, cx));
        let outcome = settle::<L, Req, _, _>(&mut answer, verdict, None);
        this.judged.observe(core, outcome);
        Poll::Ready((answer, outcome))
    }
}
