//! HTTP's side of the [`Lookup`] and [`Refusals`] traits.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body::Body;

use super::callers::{self, Audience, read_intent};
use super::locate::Located;
use super::options::Subject;
use super::{HttpLookup, ResponseBody, answers};
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
use crate::lookup::{Credentials, Intent, Keyed, Lookup, Refusals, Replays, Verdict, Writes};
use crate::outcome::Outcome;
use crate::protocols::head::Head;

pub(super) type Answer<B, Err> = Result<Response<ResponseBody<B>>, Err>;

/// What an [`HttpLookup`] keeps of a request until its response.
#[derive(Debug)]
pub struct Kept<K> {
    /// For the user's "not found", which would otherwise parse the key again.
    key: Option<K>,
    is_key_unreadable: bool,
    /// Of a read: the headers that are not in its variant, which `Vary` may yet name.
    pub(super) left_out: Vec<(HeaderName, HeaderValue)>,
    /// Of a write.
    pub(super) target: Option<Box<Uri>>,
}

impl<K> Default for Kept<K> {
    fn default() -> Self {
        Self { key: None, is_key_unreadable: false, left_out: Vec::new(), target: None }
    }
}

impl<K: Key> HttpLookup<K> {
    #[inline]
    fn is_read(&self, method: &Method) -> bool {
        method == Method::GET || method == Method::HEAD || self.subject == Subject::Token
    }

    #[inline]
    fn may_be_told(&self, head: &Head<'_>) -> bool {
        self.callers.may_be_told(head.headers(), head.extensions()) && self.locate.may_reject(head)
    }

    #[inline]
    fn locate(&self, kept: &mut Kept<K>, head: &mut Head<'_>) -> Located<EncodedKey<K>> {
        if self.make_rejection.is_none() || self.locate.qualifies_key() {
            return self.locate.encoded(head);
        }
        self.locate.key(head).map(|key| EncodedKey::new(kept.key.insert(key)))
    }

    #[inline]
    fn intent_of_read(&self, key: EncodedKey<K>, head: &Head<'_>) -> Intent<K> {
        if self.subject != Subject::Token && self.hides_its_url(head) {
            return Intent::Unreadable;
        }
        read_intent(key, self.may_be_told(head))
    }

    fn intent_of_write(&self, key: EncodedKey<K>, head: &Head<'_>) -> Intent<K> {
        if self.may_reject_write(head) {
            Intent::WriteToExisting(key)
        } else if head.method().is_safe() || self.is_read_only_post(head) {
            Intent::Other
        } else if head.method() == Method::DELETE {
            Intent::Delete(key)
        } else if self.writes_anywhere {
            Intent::WriteAnywhere(key)
        } else {
            Intent::Write(key)
        }
    }

    fn may_reject_write(&self, head: &Head<'_>) -> bool {
        // A write that may create any record must reach the handler, and empty the cache.
        let may_create_any: bool = self.writes_anywhere && head.method() != Method::DELETE;
        self.must_exist_for.contains(head.method())
            && !may_create_any
            && self.callers.passes_write_tests(head.headers(), head.extensions())
            && !self.hides_its_url(head)
            && self.may_be_told(head)
    }

    fn is_read_only_post(&self, head: &Head<'_>) -> bool {
        let is_listed = |path: &str| self.read_only_posts.iter().any(|listed| listed == path);
        head.method() == Method::POST
            && (is_listed(head.target().path()) || head.route().is_some_and(is_listed))
    }

    #[inline]
    fn hides_its_url(&self, head: &Head<'_>) -> bool {
        let is_hidden: bool = head.hides_its_url();
        if is_hidden && self.warned_of_axum.first() {
            tracing::warn!(
                "no request is answered by the guard: enable the `axum` feature of tower-miss-guard \
                 and use axum 0.8, or wrap the whole `Router` in the layer"
            );
        }
        is_hidden
    }

    #[cold]
    fn warn_if_parser_differs(&self, verdict: Verdict) {
        if !self.locate.has_warned() && self.parser.note_unreadable_key(verdict) {
            tracing::warn!(
                key_type = std::any::type_name::<K>(),
                "no key can be read from requests that the handler serves: give the key the type \
                 that the handler parses, or give the guard the handler's parser, as with `path_with`"
            );
        }
    }
}

impl<K: Key> Keyed for HttpLookup<K> {
    type Key = K;

    fn lacks_audience(&self) -> bool {
        matches!(self.callers.audience, Audience::Unstated)
    }

    fn has_secret_keys(&self) -> bool {
        self.subject == Subject::Token
    }
}

impl<K, ReqBody, ResBody, Err> Lookup<Request<ReqBody>, Response<ResBody>, Err> for HttpLookup<K>
where
    K: Key,
    ReqBody: Body + 'static,
    ResBody: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type State = Kept<K>;

    #[inline]
    fn poll_intent(
        &self,
        kept: &mut Kept<K>,
        request: &mut Request<ReqBody>,
        _: &mut Context<'_>,
    ) -> Poll<Intent<K>> {
        let is_read: bool = self.is_read(request.method());
        let key: EncodedKey<K> = match self.locate(kept, request) {
            Located::Key(key) => key,
            Located::Foreign => return Poll::Ready(Intent::Foreign),
            Located::Unreadable if !is_read => return Poll::Ready(Intent::Other),
            Located::Unreadable => {
                kept.is_key_unreadable = true;
                return Poll::Ready(Intent::Unreadable);
            }
        };
        self.parser.settle();
        if is_read {
            return Poll::Ready(self.intent_of_read(key, request));
        }
        kept.target = Some(Box::new(Head::target(request).clone()));
        Poll::Ready(self.intent_of_write(key, request))
    }

    #[inline]
    fn forward(response: Response<ResBody>) -> Self::Response {
        response.map(ResponseBody::inner)
    }

    #[inline]
    fn poll_verdict(
        &self,
        kept: &Kept<K>,
        answer: &mut Result<Self::Response, Err>,
        _: &mut Context<'_>,
    ) -> Poll<Verdict> {
        let Ok(response) = answer else { return Poll::Ready(Verdict::Error) };
        let verdict: Verdict = self.verdict(response);
        if kept.is_key_unreadable {
            self.warn_if_parser_differs(verdict);
        }
        Poll::Ready(verdict)
    }

    #[inline]
    fn reject(
        &self,
        kept: &mut Kept<K>,
        request: &mut Request<ReqBody>,
    ) -> Option<Answer<ResBody, Err>> {
        self.rejection(kept.key.take(), request).map(Ok)
    }

    #[inline]
    fn refusals(&self) -> Option<&dyn Refusals<Request<ReqBody>, Answer<ResBody, Err>>> {
        Some(self)
    }

    #[inline]
    fn replays(&self) -> Option<&impl Replays<Request<ReqBody>, Answer<ResBody, Err>, Kept<K>>> {
        // A token comes with writes too, whose answers must never be replayed.
        if self.subject == Subject::Token { None } else { Some(self) }
    }

    #[inline]
    fn writes(&self) -> Option<&dyn Writes<K, Answer<ResBody, Err>, Kept<K>>> {
        Some(self)
    }

    #[inline]
    fn outcome(response: &Self::Response) -> Option<Outcome> {
        callers::outcome(response)
    }

    #[inline]
    fn set_outcome(&self, response: &mut Self::Response, outcome: Outcome) {
        let is_hit: bool = outcome == Outcome::StorageHit;
        match response.extensions_mut().get_mut::<Outcome>() {
            // Behind a good token, what a guard beneath did is the more telling.
            Some(_) if is_hit && self.subject == Subject::Token => {}
            Some(carried) => *carried = outcome,
            // An extension costs three allocations, which a record that exists does not pay by default.
            None if is_hit && !self.labels_storage_hits => {}
            None => {
                response.extensions_mut().insert(outcome);
            }
        }
    }

    #[inline]
    fn is_disclosed_read(&self, request: &mut Request<ReqBody>) -> bool {
        self.is_read(request.method())
            && self.subject != Subject::List
            && self.locate.is_surely_lookup(request)
            && self.may_be_told(request)
    }

    #[inline]
    fn reads_list(&self) -> bool {
        self.subject == Subject::List
    }

    fn is_disclosed_write(&self, request: &Request<ReqBody>) -> bool {
        self.may_be_told(request)
    }

    #[inline]
    fn url<'r>(&self, request: &'r Request<ReqBody>) -> Option<&'r str> {
        if !self.is_key_in_url || !self.is_read(request.method()) {
            return None;
        }
        Some(Head::target(request).path_and_query()?.as_str())
    }

    #[inline]
    fn credentials(&self, _: &Kept<K>, request: &Request<ReqBody>) -> Credentials {
        // A URL that does not decide the key may hold a secret, as a signed one does.
        let url: Option<&Uri> = (!self.is_key_in_url).then(|| Head::target(request));
        self.callers.credentials(request.headers(), request.extensions(), url)
    }
}

impl<K, ReqBody, ResBody, Err> Refusals<Request<ReqBody>, Answer<ResBody, Err>> for HttpLookup<K>
where
    K: Key,
    ResBody: Body<Data = Bytes>,
{
    fn refusal(&self) -> Answer<ResBody, Err> {
        Ok(answers::refusal(None, &Method::GET))
    }

    fn refusal_for(&self, request: &mut Request<ReqBody>) -> Answer<ResBody, Err> {
        let own: Option<Response<Bytes>> = match &self.make_refusal {
            Some(make) => Head::as_request(request, |request| make(request)),
            None => None,
        };
        Ok(answers::refusal(own, request.method()))
    }

    #[inline]
    fn caller(&self, request: &Request<ReqBody>) -> Option<Caller> {
        self.callers.caller(request.headers(), request.extensions())
    }

    fn route<'r>(&self, request: &'r Request<ReqBody>) -> Option<&'r str> {
        Some(Head::route_name(request))
    }
}
