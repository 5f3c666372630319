use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use crate::guard::call::{Call, settle};
use crate::guard::future::guard_future;
use crate::guard::mount::Mount;
use crate::guard::{Answer, Guarded, Read};
use crate::key::EncodedKey;
use crate::keyspace::core::Core;
use crate::lookup::{Lookup, Verdict};
use crate::outcome::{Mode, Outcome, PassReason};
use crate::stats::{Counter, Event};

guard_future! {
    /// The future of [`BloomGuard`](super::BloomGuard).
    FilteredRead
}

/// The one sampled check that may be in flight.
struct CheckPermit(Arc<Core>);

impl Drop for CheckPermit {
    fn drop(&mut self) {
        self.0.filter.iter().for_each(|filter| filter.checks.end());
    }
}

/// A key that the filter lacks, on its way to the inner service all the same.
struct Lacked<K> {
    key: EncodedKey<K>,
    _permit: Option<CheckPermit>,
}

pin_project! {
    /// A read that the filter judged and did not reject. Its answer shows whether it judged well.
    pub(crate) struct FilteredRead<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        call: Call<Oneshot<S, Req>, Answer<S, L, Req>>,
        mount: Arc<Mount<L>>,
        lacked: Option<Box<Lacked<L::Key>>>,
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
        key: EncodedKey<L::Key>,
        mut request: Req,
    ) -> Guarded<Self, S, L, Req> {
        let core = &mount.core;
        let Some(filter) = &core.filter else {
            return Guarded::unsure(mount, inner, request, PassReason::NoFilter);
        };
        let mode = filter.mode();
        let lacks = if mode == Mode::Off {
            Err(PassReason::Off)
        } else {
            core.lacks(filter, key.as_bytes())
        };
        let lacked = match lacks {
            Err(reason) => return Guarded::unsure(mount, inner, request, reason),
            Ok(false) => None,
            Ok(true) => {
                let Some(rejection) = mount.lookup.reject(&state, &mut request) else {
                    return Guarded::unsure(mount, inner, request, PassReason::Undisclosed);
                };
                let nth = core.stats.event(Event::FilterLacked);
                let permit = if mode == Mode::Shadow {
                    core.stats.event(Event::Shadowed);
                    None
                } else if filter.checks.begin(nth, || core.clock.now()) {
                    core.stats.event(Event::Checked);
                    Some(CheckPermit(core.clone()))
                } else {
                    return Guarded::answered(mount, rejection, Outcome::Rejected);
                };
                Some(Box::new(Lacked { key, _permit: permit }))
            }
        };
        let call = Call::new(Oneshot::new(inner.clone(), request));
        Guarded::Read { read: Self { call, mount: mount.clone(), lacked } }
    }
}

impl<S, L, Req> Future for FilteredRead<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = Answer<S, L, Req>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Mount { core, lookup, .. } = &**this.mount;
        let (mut answer, verdict) = ready!(this.call.poll(&**lookup, cx));
        match (verdict, this.lacked.take(), &core.filter) {
            (Verdict::Found, Some(lacked), Some(filter)) => {
                core.found_despite(filter, lacked.key.as_bytes())
            }
            (Verdict::Absent, None, _) => _ = core.stats.event(Event::FalsePositive),
            _ => {}
        }
        settle::<L, Req, _, _>(&mut answer, verdict, None);
        Poll::Ready(answer)
    }
}
