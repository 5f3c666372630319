use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::Service;

use crate::bloom_guard::screen::Judged;
use crate::guard::call::settle;
use crate::guard::mount::{Mount, common_impls};
use crate::guard::scope::{self, Note};
use crate::guard::{Guarded, Read};
use crate::hit_rate::tally::Tally;
use crate::lookup::{Intent, Lookup, Verdict};
use crate::negative_cache::future::CachedRead;
use crate::outcome::{Outcome, PassReason};
use crate::stats::Counter;

type Cached<S, L, Req> = Guarded<CachedRead<S, L, Req>, S, L, Req>;

pin_project! {
    /// The future of [`Protect`](super::Protect).
    pub struct ResponseFuture<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        cached: Cached<S, L, Req>,
        judged: Judged,
        tally: Tally<L>,
        note: Note,
    }
}

impl<S, L, Req> ResponseFuture<S, L, Req>
where
    S: Service<Req> + Clone,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    pub(super) fn new(mount: &Arc<Mount<L>>, inner: &S, request: Req) -> Self {
        let (mut judged, mut tally) = (Judged::Unsure, Tally::new(mount));
        let cached = Guarded::new(mount, inner, request, |mount, inner, state, intent, request| {
            Self::begin(&mut judged, &mut tally, mount, inner, state, intent, request)
        });
        Self { cached, judged, tally, note: Note::new(&mount.core) }
    }

    /// Lets the count and the filter see a request before the negative cache does.
    #[inline]
    fn begin(
        judged: &mut Judged,
        tally: &mut Tally<L>,
        mount: &Arc<Mount<L>>,
        inner: &S,
        state: L::State,
        intent: Intent<L::Key>,
        mut request: Req,
    ) -> Cached<S, L, Req> {
        let Intent::Read(key) = intent else {
            match intent {
                Intent::Foreign => tally.skip(),
                Intent::Unreadable => {
                    _ = mount.core.stats.add(Counter::FilterPassed(PassReason::KeyUnreadable))
                }
                _ => {}
            }
            return Guarded::begin(mount, inner, state, intent, request);
        };
        let subject = mount.core.subject(tally.key.insert(key).as_bytes());
        tally.digest = Some(subject.digest);
        match judged.screen(mount, &state, subject, &mut request) {
            Some(rejection) => Guarded::answered(rejection, Outcome::Rejected),
            None => CachedRead::begin(mount, inner, state, subject, request),
        }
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
        let this = self.project();
        let is_foreign = matches!(*this.cached, Guarded::Foreign { .. });
        let begin = |mount: &_, inner: &_, state, intent, request| {
            Self::begin(this.judged, this.tally, mount, inner, state, intent, request)
        };
        let poll = || this.cached.poll(cx, begin);
        // What the handler notes on another route is for that route's layer.
        let (mut answer, mut outcome) =
            ready!(if is_foreign { poll() } else { this.note.listen(poll) });
        if this.note.outcome.is_some() && matches!(outcome, Outcome::StorageHit | Outcome::EmptyHit)
        {
            let verdict = if outcome.is_found() { Verdict::Found } else { Verdict::Absent };
            outcome = settle::<L, Req, _, _>(&mut answer, verdict, this.note.outcome);
        }
        this.judged.observe(&this.tally.mount.core, outcome);
        this.tally.count(outcome);
        scope::note_end(scope::identity(&this.tally.mount.core), outcome);
        Poll::Ready(answer)
    }
}

common_impls!(future ResponseFuture);
