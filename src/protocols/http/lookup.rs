//! HTTP's side of the [`Lookup`] and [`Refusals`] traits.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Body;

use super::callers::{self, Audience, read_intent};
use super::locate::Located;
use super::{Absent, HttpLookup, ResponseBody};
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
use crate::lookup::{Credentials, Intent, Keyed, Lookup, Refusals, Replays, Verdict, Writes};
use crate::outcome::Outcome;
use crate::protocols::head::Head;

const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

pub(super) type Answer<B, Err> = Result<Response<ResponseBody<B>>, Err>;

/// What an [`HttpLookup`] keeps of a request until its response.
#[derive(Debug)]
pub struct Kept<K> {
    /// For the user's "not found", which would otherwise parse the key again.
    key: Option<K>,
    /// Of a read: the headers that are not in its variant, which `Vary` may yet name.
    pub(super) left_out: Vec<(HeaderName, HeaderValue)>,
    /// Of a write.
    pub(super) target: Option<Box<Uri>>,
}

impl<K> Default for Kept<K> {
    fn default() -> Self {
        Self { key: None, left_out: Vec::new(), target: None }
    }
}

fn is_read(method: &Method) -> bool {
    method == Method::GET || method == Method::HEAD
}

/// What a status means, if the answer does not say that the record is missing.
#[inline]
pub(crate) fn verdict_of_status(status: StatusCode) -> Verdict {
    match status.as_u16() {
        200..300 | 304 => Verdict::Found,
        100..200 | 300..400 => Verdict::Redirected,
        // A timeout layer beneath gives 408 when the handler is too slow.
        408 | 500.. => Verdict::Error,
        429 => Verdict::Overloaded,
        _ => Verdict::Other,
    }
}

impl<K: Key> HttpLookup<K> {
    fn is_read_only_post(&self, head: &Head<'_>) -> bool {
        let listed = |path: &str| self.read_only_posts.iter().any(|listed| listed == path);
        head.method() == Method::POST
            && (listed(head.target().path()) || head.route().is_some_and(listed))
    }

    #[inline]
    fn may_be_told(&self, head: &Head<'_>) -> bool {
        self.callers.may_be_told(head.extensions()) && self.locate.may_reject(head)
    }

    #[inline]
    fn hides_its_url(&self, head: &Head<'_>) -> bool {
        let is_hidden = head.hides_its_url();
        if is_hidden && self.warned_of_axum.first() {
            tracing::warn!(
                "no request is answered by the guard: enable the `axum` feature of tower-miss-guard \
                 and use axum 0.8, or wrap the whole `Router` in the layer"
            );
        }
        is_hidden
    }

    #[inline]
    fn verdict<B>(&self, response: &Response<B>) -> Verdict {
        // A refusal from a layer beneath has whatever status the user gave it.
        if callers::outcome(response) == Some(Outcome::Refused) {
            return Verdict::Error;
        }
        let status: StatusCode = response.status();
        if status.is_server_error() {
            return Verdict::Error;
        }
        let is_absent: bool = match &self.is_absent {
            Some(is_absent) => is_absent(status, response.headers()),
            None => matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE),
        };
        if is_absent || response.extensions().get::<Absent>().is_some() {
            return Verdict::Absent;
        }
        match verdict_of_status(status) {
            Verdict::Found if self.is_list => Verdict::Inconclusive,
            verdict => verdict,
        }
    }

    /// Marks a made answer that the layers further out would not know for absent.
    #[inline]
    pub(super) fn marked<B>(&self, mut response: Response<B>) -> Response<B> {
        if self.verdict(&response) != Verdict::Absent {
            response.extensions_mut().insert(Absent);
        }
        response
    }
}

impl<K: Key> Keyed for HttpLookup<K> {
    type Key = K;

    fn lacks_audience(&self) -> bool {
        matches!(self.callers.audience, Audience::Unstated)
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
        let located = if self.not_found.is_some() && !self.locate.qualifies_key() {
            self.locate.key(request).map(|key| EncodedKey::new(kept.key.insert(key)))
        } else {
            self.locate.encoded(request)
        };
        let method = request.method();
        let key = match located {
            Located::Foreign => return Poll::Ready(Intent::Foreign),
            Located::Key(key) if is_read(method) && !self.hides_its_url(request) => {
                return Poll::Ready(read_intent(key, self.may_be_told(request)));
            }
            _ if is_read(method) => return Poll::Ready(Intent::Unreadable),
            Located::Unreadable => return Poll::Ready(Intent::Other),
            Located::Key(key) => key,
        };
        kept.target = Some(Box::new(Head::target(request).clone()));
        // A write that may create any record must still empty the cache.
        let must_exist = self.must_exist_for.contains(method)
            && (self.may_reject_write)(request.extensions())
            && (!self.writes_anywhere || method == Method::DELETE)
            && !self.hides_its_url(request);
        Poll::Ready(match *method {
            _ if must_exist && self.may_be_told(request) => Intent::WriteToExisting(key),
            _ if method.is_safe() || self.is_read_only_post(request) => Intent::Other,
            Method::DELETE => Intent::Delete(key),
            _ if self.writes_anywhere => Intent::WriteAnywhere(key),
            _ => Intent::Write(key),
        })
    }

    #[inline]
    fn forward(response: Response<ResBody>) -> Self::Response {
        response.map(ResponseBody::inner)
    }

    #[inline]
    fn poll_verdict(
        &self,
        _: &Kept<K>,
        answer: &mut Result<Self::Response, Err>,
        _: &mut Context<'_>,
    ) -> Poll<Verdict> {
        Poll::Ready(answer.as_ref().map_or(Verdict::Error, |response| self.verdict(response)))
    }

    #[inline]
    fn reject(
        &self,
        kept: &mut Kept<K>,
        request: &mut Request<ReqBody>,
    ) -> Option<Answer<ResBody, Err>> {
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = StatusCode::NOT_FOUND;
        if let Some(make) = &self.not_found {
            let kept = kept.key.take().map(Located::Key);
            let Located::Key(key) = kept.unwrap_or_else(|| self.locate.key(request)) else {
                return None;
            };
            response = make(key)?;
        }
        // A cache downstream would keep a bare 404, and would not hear that the record has come.
        response.headers_mut().entry(CACHE_CONTROL).or_insert(NO_STORE);
        if request.method() == Method::HEAD && !response.body().is_empty() {
            let len = std::mem::take(response.body_mut()).len();
            response.headers_mut().insert(CONTENT_LENGTH, len.into());
        }
        Some(Ok(self.marked(response.map(ResponseBody::made))))
    }

    #[inline]
    fn refusals(&self) -> Option<&dyn Refusals<Request<ReqBody>, Answer<ResBody, Err>>> {
        Some(self)
    }

    #[inline]
    fn replays(&self) -> Option<&impl Replays<Request<ReqBody>, Answer<ResBody, Err>, Kept<K>>> {
        Some(self)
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
        // An extension costs three allocations, which a record that exists does not pay by default.
        let is_wanted = outcome != Outcome::StorageHit || self.labels_storage_hits;
        match response.extensions_mut().get_mut() {
            Some(carried) => *carried = outcome,
            None if is_wanted => _ = response.extensions_mut().insert(outcome),
            None => {}
        }
    }

    #[inline]
    fn is_disclosed_read(&self, request: &mut Request<ReqBody>) -> bool {
        is_read(request.method())
            && !self.is_list
            && self.locate.is_surely_lookup(request)
            && self.may_be_told(request)
    }

    #[inline]
    fn url<'r>(&self, request: &'r Request<ReqBody>) -> Option<&'r str> {
        let decides_key = self.is_key_in_url && is_read(request.method());
        Some(decides_key.then(|| Head::target(request))?.path_and_query()?.as_str())
    }

    #[inline]
    fn credentials(&self, _: &Kept<K>, request: &Request<ReqBody>) -> Credentials {
        let url = (!self.is_key_in_url).then(|| Head::target(request));
        self.callers.credentials(request.headers(), request.extensions(), url)
    }
}

impl<K: Key, ReqBody, ResBody: Body, Err> Refusals<Request<ReqBody>, Answer<ResBody, Err>>
    for HttpLookup<K>
{
    fn refusal(&self) -> Answer<ResBody, Err> {
        let mut response = Response::<ResponseBody<ResBody>>::default();
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        response.headers_mut().insert(CACHE_CONTROL, NO_STORE);
        Ok(response)
    }

    #[inline]
    fn caller(&self, request: &Request<ReqBody>) -> Option<Caller> {
        self.callers.caller(request.headers(), request.extensions())
    }

    fn route<'r>(&self, request: &'r Request<ReqBody>) -> Option<&'r str> {
        Some(Head::route_name(request))
    }
}
