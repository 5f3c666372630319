//! What a layer does with one request before the inner service sees it, and with the answer after.

use std::hash::BuildHasher;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_service::Service;

use super::asker::LookupAsker;
use super::config::Config;
use super::scope::{self, KeyspaceId, Note};
use super::write::{Reach, Write};
use crate::clock::LazyTimeout;
use crate::counters::Counter;
use crate::key::EncodedKey;
use crate::keyspace::announce::Announcement;
use crate::keyspace::read::Read;
use crate::lookup::{Intent, Lookup, Verdict};
use crate::outcome::{NotStored, Outcome, PassReason};

/// How long an absent answer is held back for the rest of its body.
const CAPTURE_TIME: Duration = Duration::from_secs(1);

pub(super) type Answer<S, L, Req> = Result<
    <L as Lookup<Req, <S as Service<Req>>::Response, <S as Service<Req>>::Error>>::Response,
    <S as Service<Req>>::Error,
>;

#[expect(clippy::large_enum_variant, reason = "a read must not allocate")]
enum Kind<K> {
    /// The request's body has not shown it yet.
    Unknown,
    /// It is for another route, or is over.
    Uncounted,
    /// A read of an address that was found lately, with the hash of that address.
    FoundLately(u64),
    Read(Read<K>),
    ReadWithoutKey,
    Write(Box<Write>),
    Other,
}

/// On a "not found": the first keyspace whose guard saw it. Only that one will hear when it ends.
#[derive(Clone, Copy)]
struct GuardedBy(KeyspaceId);

/// What remains to be done with the answer.
enum Remaining {
    Verdict,
    Capture(LazyTimeout),
    /// The answer is held back until the other instances can know of the write.
    Announcement(Announcement, Outcome),
    Count(Outcome),
}

/// Counts its call exactly once, when that ends or is dropped.
pub(super) struct Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    config: Arc<Config<L>>,
    state: L::State,
    kind: Kind<L::Key>,
    remaining: Remaining,
    is_redirect: bool,
    note: Note,
}

impl<S, L, Req> Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    pub(super) fn new(config: Arc<Config<L>>) -> Self {
        let note = Note::new(&config.parts);
        Self {
            config,
            state: L::State::default(),
            kind: Kind::Unknown,
            remaining: Remaining::Verdict,
            is_redirect: false,
            note,
        }
    }

    /// Gives the layer's own answer, or `None` when the inner service must be called.
    #[inline]
    pub(super) fn poll_request(
        &mut self,
        request: &mut Req,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Answer<S, L, Req>>> {
        let Config { parts, lookup, stages, .. } = &*self.config;
        if let Kind::Unknown = self.kind {
            let address =
                lookup.address(request).map(|address| self.config.address_hasher.hash_one(address));
            if let Some(address) =
                address.filter(|&address| parts.found_lately.skips_guards(address))
            {
                self.kind = Kind::FoundLately(address);
                return Poll::Ready(None);
            }
            self.kind = kind_of(
                &self.config,
                ready!(lookup.poll_intent(&mut self.state, request, cx)),
                address,
            );
        }
        match &mut self.kind {
            Kind::Read(read) if stages.guards() => {
                let mut asker = LookupAsker::new(&self.config, &self.state, request);
                if let Some((mut answer, outcome)) = ready!(read.poll_answer(parts, &mut asker, cx))
                {
                    answer.iter_mut().for_each(|response| L::set_outcome(response, outcome));
                    self.remaining = Remaining::Count(outcome);
                    scope::note_absorbed(&self.config.running, outcome, stages.count);
                    return Poll::Ready(Some(answer));
                }
                if read.slot().is_some() {
                    lookup.keep(&mut self.state, request);
                }
            }
            Kind::Write(_) => lookup.keep(&mut self.state, request),
            _ => {}
        }
        Poll::Ready(None)
    }

    /// Whether the layer has no part in the call but to count it.
    #[inline]
    pub(super) fn is_bystander(&self) -> bool {
        matches!(self.kind, Kind::FoundLately(_) | Kind::Uncounted)
    }

    #[inline]
    pub(super) fn call(&mut self, inner: &mut S, request: Req) -> S::Future {
        // For `call` alone: a handler that writes the key through a guard of its own may read it
        // back before this write ends.
        let write = if let Kind::Write(write) = &self.kind { Some(write.digest) } else { None };
        scope::with_in_hand(write, || self.in_scope(|| inner.call(request)))
    }

    /// Runs the inner service where it and the layers beneath can say how the call ended.
    #[inline]
    pub(super) fn in_scope<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let lookup = if let Kind::Read(read) = &self.kind { read.slot() } else { None };
        let work = || scope::with_in_hand(lookup, work);
        // What the handler notes on another route is for that route's layer.
        if self.config.stages.count && !matches!(self.kind, Kind::Uncounted) {
            self.note.listen(work)
        } else {
            work()
        }
    }

    #[inline]
    pub(super) fn poll_answer(
        &mut self,
        answer: &mut Answer<S, L, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            let Config { parts, lookup, .. } = &*self.config;
            self.remaining = match (&mut self.remaining, &mut self.kind) {
                (_, Kind::Uncounted) => return Poll::Ready(()),
                (Remaining::Verdict, kind) => {
                    let verdict = ready!(lookup.poll_verdict(answer, cx));
                    lookup.note_verdict(&self.state, verdict);
                    match (verdict, kind) {
                        (Verdict::Absent, Kind::Read(read)) if read.slot().is_some() => {
                            Remaining::Capture(LazyTimeout::default())
                        }
                        (verdict, Kind::Write(write)) => {
                            let has_changed =
                                write.end_with(lookup.write_end(&self.state, answer, verdict));
                            // First, as it may poll the body, which may commit.
                            if has_changed && let Ok(response) = answer {
                                L::end_write_with_body(response, || write.reopen());
                            }
                            let announcement = has_changed.then(|| write.announce());
                            let outcome = self.label(answer, verdict);
                            announcement.map_or(Remaining::Count(outcome), |sent| {
                                Remaining::Announcement(sent, outcome)
                            })
                        }
                        (verdict, _) => {
                            self.is_redirect = verdict == Verdict::Redirected;
                            Remaining::Count(self.label(answer, verdict))
                        }
                    }
                }
                (Remaining::Capture(timeout), kind) => {
                    let is_second_hand = answer.as_mut().is_ok_and(|response| {
                        let is_foreign =
                            |&GuardedBy(keyspace): &GuardedBy| keyspace != KeyspaceId::of(parts);
                        L::outcome(response).is_some_and(Outcome::is_absorbed)
                            || L::extensions(response)
                                .is_some_and(|extensions| extensions.get().is_some_and(is_foreign))
                    });
                    let captured = if is_second_hand {
                        Err(NotStored::SecondHand)
                    } else if let Poll::Ready(captured) =
                        lookup.poll_capture(&self.state, answer, cx)
                    {
                        captured
                    } else {
                        ready!(timeout.poll_elapsed(CAPTURE_TIME, cx));
                        Err(NotStored::Incomplete)
                    };
                    if let Kind::Read(read) = kind {
                        read.store(parts, captured);
                    }
                    Remaining::Count(self.label(answer, Verdict::Absent))
                }
                (Remaining::Announcement(announcement, outcome), _) => {
                    // A failure is logged and counted, and the write stands.
                    let _ = ready!(Pin::new(announcement).poll(cx));
                    Remaining::Count(*outcome)
                }
                (&mut Remaining::Count(outcome), _) => {
                    self.end(outcome);
                    return Poll::Ready(());
                }
            };
        }
    }

    /// Works out the outcome of a call of the inner service, and puts it on the response.
    #[inline]
    fn label(&self, answer: &mut Answer<S, L, Req>, verdict: Verdict) -> Outcome {
        let carried = answer.as_ref().ok().and_then(L::outcome);
        let is_read =
            matches!(self.kind, Kind::FoundLately(_) | Kind::Read(_) | Kind::ReadWithoutKey);
        let outcome = match (verdict, self.note.outcome.or(carried)) {
            (Verdict::Error, _) => Outcome::Error,
            _ if !is_read => Outcome::Other,
            (Verdict::Found | Verdict::Redirected, Some(Outcome::CacheHit)) => Outcome::CacheHit,
            (Verdict::Found | Verdict::Redirected, _) => Outcome::StorageHit,
            // The application's own negative entry must not inflate its hit rate.
            (Verdict::Absent, Some(Outcome::CacheHit)) => Outcome::NegativeHit,
            (Verdict::Absent, Some(outcome)) if outcome.is_absorbed() => outcome,
            (Verdict::Absent, _) => Outcome::EmptyHit,
            (Verdict::Other, _) => Outcome::Other,
        };
        if outcome == Outcome::EmptyHit
            && self.config.stages.guards()
            && let Some(extensions) = answer.as_mut().ok().and_then(L::extensions)
        {
            extensions.get_or_insert(GuardedBy(KeyspaceId::of(&self.config.parts)));
        }
        let is_wanted = outcome != Outcome::StorageHit
            || carried.is_some()
            || self.config.lookup.labels_storage_hits();
        if is_wanted && carried != Some(outcome) {
            answer.iter_mut().for_each(|response| L::set_outcome(response, outcome));
        }
        outcome
    }

    #[inline]
    fn end(&mut self, outcome: Outcome) {
        let Config { parts, stages, .. } = &*self.config;
        match &mut self.kind {
            Kind::Read(read) => read.end(parts, outcome, !self.is_redirect),
            Kind::FoundLately(address) if outcome.is_missing() => {
                parts.found_lately.note_missing(*address)
            }
            _ => {}
        }
        self.kind = Kind::Uncounted;
        if stages.count {
            parts.observer.count(outcome);
        }
        if outcome.is_absorbed() {
            scope::note_absorbed(&self.config.running, outcome, true);
        }
    }
}

impl<S, L, Req> Drop for Exchange<S, L, Req>
where
    S: Service<Req>,
    L: Lookup<Req, S::Response, S::Error>,
{
    #[inline]
    fn drop(&mut self) {
        if self.config.stages.count && !matches!(self.kind, Kind::Uncounted) {
            let outcome =
                if std::thread::panicking() { Outcome::Error } else { Outcome::Cancelled };
            self.config.parts.observer.count(outcome);
        }
    }
}

#[inline]
fn kind_of<L, K>(
    Config { parts, stages, .. }: &Config<L>,
    intent: Intent<K>,
    address: Option<u64>,
) -> Kind<K> {
    let write = |reach, key: EncodedKey<K>| {
        let write = stages.guards().then(|| Write::new(parts, reach, key.as_bytes())).flatten();
        write.map_or(Kind::Other, |write| Kind::Write(Box::new(write)))
    };
    match intent {
        Intent::Read(key) => Kind::Read(Read::new(parts, *stages, key, address)),
        Intent::Unreadable => {
            if stages.filter {
                parts.counters.add(Counter::FilterPassed(PassReason::KeyUnreadable));
            }
            if stages.cache {
                parts.counters.add(Counter::CachePassed(PassReason::KeyUnreadable));
            }
            Kind::ReadWithoutKey
        }
        Intent::Write(key) => write(Reach::Creates, key),
        Intent::WriteAnywhere(key) => write(Reach::CreatesAnything, key),
        Intent::Delete(key) => write(Reach::Deletes, key),
        Intent::Other => Kind::Other,
        Intent::Foreign => Kind::Uncounted,
    }
}
