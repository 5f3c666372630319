//! A write that passes through a guard, and is announced however it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use super::call::{Call, settle_other};
use super::mount::Mount;
use super::{Answer, scope};
use crate::feed::Action;
use crate::key::{Digest, EncodedKey};
use crate::keyspace::announce::{Announcement, Announcer};
use crate::keyspace::core::Core;
use crate::lookup::{Lookup, WriteEnd};
use crate::outcome::Outcome;
use crate::stats::Event;

/// How long a write that may still commit keeps its target from being stored as absent.
const UNSETTLED_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Creates,
    CreatesAnything,
    Deletes,
}

/// Announces on drop, since a write whose caller has gone may commit all the same.
pub(super) struct Target<K> {
    core: Arc<Core>,
    reach: Reach,
    key: Option<EncodedKey<K>>,
    digest: Digest,
}

impl<K> Target<K> {
    /// `None` if a guard further out has this write in hand.
    pub(super) fn new(core: &Arc<Core>, reach: Reach, key: EncodedKey<K>) -> Option<Self> {
        let digest = Digest(core.digest(key.as_bytes()).0 ^ reach as u128);
        (!scope::is_announced(digest)).then(|| Self {
            core: core.clone(),
            reach,
            key: Some(key),
            digest,
        })
    }

    fn announce(&mut self, end: WriteEnd<K>) -> Option<Announcement> {
        let target = self.key.take()?;
        let (named, hold) = match end {
            WriteEnd::Refused => return None,
            WriteEnd::Done(named) => (named, Duration::ZERO),
            WriteEnd::Unsettled(named) => (named, UNSETTLED_HOLD),
        };
        let action =
            if self.reach == Reach::Deletes { Action::Invalidate } else { Action::Created };
        let mut announcer =
            Announcer::new(&self.core, hold).keys(action, [target].into_iter().chain(named));
        if self.reach == Reach::CreatesAnything {
            self.core.stats.event(Event::FlushedByWrite);
            announcer = announcer.clear();
        }
        Some(announcer.send())
    }
}

impl<K> Drop for Target<K> {
    fn drop(&mut self) {
        drop(self.announce(WriteEnd::Unsettled(Vec::new())));
    }
}

/// Tells a guard directly beneath that the write is in hand. This lasts for `call` alone: a handler
/// that writes the key through a guard of its own may read it back before the outer write ends.
struct InHand<S> {
    inner: S,
    write: Digest,
}

impl<S: Service<Req>, Req> Service<Req> for InHand<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> S::Future {
        scope::announcing(self.write, || self.inner.call(request))
    }
}

pin_project! {
    pub(crate) struct Write<S, L, Req>
    where
        S: Service<Req>,
        L: Lookup<Req, S::Response, S::Error>,
    {
        #[pin]
        call: Call<Oneshot<InHand<S>, Req>, Answer<S, L, Req>>,
        mount: Arc<Mount<L>>,
        state: L::State,
        target: Target<L::Key>,
        // The answer is held back until the peers know.
        announcing: Option<(Announcement, (Answer<S, L, Req>, Outcome))>,
    }
}

impl<S, L, Req> Write<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    pub(super) fn new(
        mount: Arc<Mount<L>>,
        inner: S,
        mut state: L::State,
        target: Target<L::Key>,
        request: Req,
    ) -> Self {
        mount.lookup.keep(&mut state, &request);
        Self {
            call: Call::new(Oneshot::new(InHand { inner, write: target.digest }, request)),
            mount,
            state,
            target,
            announcing: None,
        }
    }
}

impl<S, L, Req> Future for Write<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    type Output = (Answer<S, L, Req>, Outcome);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut announcement, answer) = match this.announcing.take() {
            Some(announcing) => announcing,
            None => {
                let lookup = &*this.mount.lookup;
                let (mut answer, verdict) = ready!(this.call.poll(lookup, cx));
                let outcome = settle_other::<L, Req, _, _>(&mut answer, verdict);
                match this.target.announce(lookup.write_end(this.state, &answer, verdict)) {
                    Some(announcement) => (announcement, (answer, outcome)),
                    None => return Poll::Ready((answer, outcome)),
                }
            }
        };
        // A failure is logged and counted, and the write stands.
        if Pin::new(&mut announcement).poll(cx).is_pending() {
            *this.announcing = Some((announcement, answer));
            return Poll::Pending;
        }
        Poll::Ready(answer)
    }
}
