//! gRPC's side of the [`Lookup`], [`Refusals`] and [`Replays`] traits.

use std::borrow::Cow;
use std::mem;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body::Body as _;
use tonic::Status;
use tonic::body::Body;

use super::status::{self, StoredStatus};
use super::{GrpcLookup, KeyReader, ListedMethod, frame};
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
use crate::label::Label;
use crate::lookup::{
    Captured, Credentials, Intent, Keyed, Lookup, Refusals, Replays, Variant, Verdict,
};
use crate::outcome::{NotStored, Outcome};
use crate::protocols::head::Head;
use crate::protocols::http::ResponseBody;
use crate::protocols::http::buffered::Buffered;
use crate::protocols::http::callers::{self, Audience, read_intent};

type Answer<B, Err> = Result<Response<ResponseBody<B>>, Err>;

/// A request's body while it is read, and then its message.
#[derive(Default)]
pub struct Reading {
    body: Option<Buffered<Body>>,
    message: Vec<u8>,
    /// The place in the lookup's list.
    method: usize,
    is_gzip: bool,
    is_key_unreadable: bool,
}

impl<K: Key> GrpcLookup<K> {
    fn method(&self, request: &Request<Body>) -> Option<usize> {
        // Not axum's `OriginalUri`: in a call that a handler forwards, that names another method.
        let path: &str = request.uri().path();
        self.methods.iter().position(|listed| listed.path == path)
    }

    #[inline]
    fn may_be_told(&self, request: &Request<Body>) -> bool {
        self.callers.may_be_told(request.headers(), request.extensions())
    }

    /// Reads the message into `reading`, and puts the body back. `None` if no key can be read.
    fn poll_key(
        &self,
        reading: &mut Reading,
        request: &mut Request<Body>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<K>> {
        if request.method() != Method::POST || !frame::is_protobuf(request.headers()) {
            return Poll::Ready(None);
        }
        let mut body: Buffered<Body> =
            reading.body.take().unwrap_or_else(|| Buffered::new(mem::take(request.body_mut())));
        let cap: usize = self.max_message.saturating_add(frame::PREFIX);
        if body.poll_fill_while(cap, |start| frame::may_fit(start, cap), cx).is_pending() {
            reading.body = Some(body);
            return Poll::Pending;
        }
        let key: Option<K> =
            body.whole().and_then(|whole| self.key_in(whole, reading, request.headers()));
        *request.body_mut() = Body::new(body);
        Poll::Ready(key)
    }

    fn key_in(&self, body: &[u8], reading: &mut Reading, headers: &HeaderMap) -> Option<K> {
        let message: Cow<'_, [u8]> = frame::message(body, reading.is_gzip, self.max_message)?;
        let reader: &KeyReader<K> = &self.methods[reading.method].reader;
        let (key, declared) = reader(&message, headers, self.callers.is_same_for_all)?;
        reading.message = declared.unwrap_or_else(|| message.into_owned());
        Some(key)
    }

    /// `path` is that of a call to a method that is not listed.
    fn warn_if_misspelt(&self, path: &str) {
        // Health checks and reflection go on while a server is idle.
        if path.starts_with("/grpc.") {
            return;
        }
        for listed in &self.methods {
            if listed.spelling.note_other_name(&listed.path, path) {
                tracing::warn!(
                    method = listed.path,
                    last_call = %Label::new(path.as_bytes()),
                    "calls pass through unguarded: none has been for this method; check its spelling"
                );
            }
        }
    }
}

impl<K: Key> Keyed for GrpcLookup<K> {
    type Key = K;

    fn lacks_audience(&self) -> bool {
        matches!(self.callers.audience, Audience::Unstated)
    }
}

impl<K: Key, B: http_body::Body<Data = Bytes>, Err> Lookup<Request<Body>, Response<B>, Err>
    for GrpcLookup<K>
{
    type Response = Response<ResponseBody<B>>;
    type State = Reading;

    fn poll_intent(
        &self,
        reading: &mut Reading,
        request: &mut Request<Body>,
        cx: &mut Context<'_>,
    ) -> Poll<Intent<K>> {
        let Some(method) = self.method(request) else {
            self.warn_if_misspelt(request.uri().path());
            return Poll::Ready(Intent::Foreign);
        };
        let listed: &ListedMethod<K> = &self.methods[method];
        listed.spelling.settle();
        // tonic serves a message whatever the HTTP method, so only a request with none is no lookup.
        if request.method() != Method::POST && request.body().is_end_stream() {
            return Poll::Ready(Intent::Other);
        }
        let encoding: &[u8] = frame::encoding(request.headers());
        let is_encoding_served: bool = listed.serves(encoding);
        reading.method = method;
        reading.is_gzip = encoding == frame::GZIP;
        let Some(key) = ready!(self.poll_key(reading, request, cx)) else {
            reading.is_key_unreadable = true;
            return Poll::Ready(Intent::Unreadable);
        };
        listed.parser.settle();
        let may_be_told: bool = is_encoding_served && self.may_be_told(request);
        Poll::Ready(read_intent(EncodedKey::new(&key), may_be_told))
    }

    fn forward(response: Response<B>) -> Self::Response {
        response.map(ResponseBody::inner)
    }

    fn poll_verdict(
        &self,
        reading: &Reading,
        answer: &mut Answer<B, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Verdict> {
        let Ok(response) = answer else { return Poll::Ready(Verdict::Error) };
        let verdict: Verdict = ready!(status::poll_verdict(response, cx));
        let listed: &ListedMethod<K> = &self.methods[reading.method];
        if reading.is_gzip && matches!(verdict, Verdict::Found | Verdict::Absent) {
            listed.accepts_gzip.first();
        }
        if reading.is_key_unreadable && listed.parser.note_unreadable_key(verdict) {
            tracing::warn!(
                method = listed.path,
                "no key can be read from calls that the handler serves: check the closure and its \
                 message type, and put `GrpcWebLayer` before the guard"
            );
        }
        Poll::Ready(verdict)
    }

    fn reject(&self, reading: &mut Reading, request: &mut Request<Body>) -> Option<Answer<B, Err>> {
        let Some(make) = &self.make_rejection else {
            return Some(Ok(Status::not_found("not found").into_http()));
        };
        let reader: &KeyReader<K> = &self.methods[reading.method].reader;
        let (key, _) = reader(&reading.message, request.headers(), false)?;
        Some(Ok(Head::as_request(request, |request| make(key, request)).into_http()))
    }

    fn refusals(&self) -> Option<&dyn Refusals<Request<Body>, Answer<B, Err>>> {
        Some(self)
    }

    fn replays(&self) -> Option<&impl Replays<Request<Body>, Answer<B, Err>, Reading>> {
        Some(self)
    }

    fn outcome(response: &Self::Response) -> Option<Outcome> {
        callers::outcome(response)
    }

    fn set_outcome(&self, response: &mut Self::Response, outcome: Outcome) {
        response.extensions_mut().insert(outcome);
    }

    #[inline]
    fn is_disclosed_read(&self, request: &mut Request<Body>) -> bool {
        let Some(method) = self.method(request) else { return false };
        request.method() == Method::POST
            && self.methods[method].serves(frame::encoding(request.headers()))
            && self.may_be_told(request)
    }

    fn credentials(&self, reading: &Reading, request: &Request<Body>) -> Credentials {
        let content = Some((reading.method, &reading.message));
        self.callers.credentials(request.headers(), request.extensions(), content)
    }
}

impl<K: Key, B: http_body::Body, Err> Refusals<Request<Body>, Answer<B, Err>> for GrpcLookup<K> {
    fn refusal(&self) -> Answer<B, Err> {
        let message: &str = "too many requests for missing keys; try again later";
        Ok(Status::resource_exhausted(message).into_http())
    }

    fn refusal_for(&self, request: &mut Request<Body>) -> Answer<B, Err> {
        match &self.make_refusal {
            Some(make) => Ok(Head::as_request(request, |request| make(request)).into_http()),
            None => self.refusal(),
        }
    }

    fn caller(&self, request: &Request<Body>) -> Option<Caller> {
        self.callers.caller(request.headers(), request.extensions())
    }

    fn route<'r>(&self, request: &'r Request<Body>) -> Option<&'r str> {
        Some(request.uri().path())
    }
}

impl<K: Key, B: http_body::Body<Data = Bytes>, Err> Replays<Request<Body>, Answer<B, Err>, Reading>
    for GrpcLookup<K>
{
    type Absence = StoredStatus;

    fn variant(&self, reading: &Reading, request: &mut Request<Body>, variant: &mut Variant) {
        if self.callers.is_same_for_all {
            Head::vary_by_path(request, variant);
            variant.field(frame::encoding(request.headers()));
        } else {
            Head::vary_by_url(request, variant);
        }
        Head::vary_by_route(request, variant);
        variant.field(&reading.message);
        self.callers.vary(request.headers(), request.extensions(), variant);
    }

    fn keep(&self, reading: &mut Reading, _: &Request<Body>) {
        reading.message = Vec::new();
    }

    fn poll_capture(
        &self,
        _: &Reading,
        answer: &mut Answer<B, Err>,
        _: &mut Context<'_>,
    ) -> Poll<Result<Captured<StoredStatus>, NotStored>> {
        // The verdict has read all that there is.
        Poll::Ready(answer.as_ref().map_or(Err(NotStored::Incomplete), StoredStatus::capture))
    }

    fn replay(
        &self,
        stored: &StoredStatus,
        _: &Request<Body>,
        _: Duration,
    ) -> Option<Answer<B, Err>> {
        Some(Ok(stored.replay()))
    }

    fn variant_headers(&self, request: &Request<Body>, each: &mut dyn FnMut(&str, &[u8])) {
        self.callers.variant_headers(request.headers(), each);
    }

    fn unknown_extensions(&self, request: &Request<Body>, each: &mut dyn FnMut(&str)) {
        self.callers.extensions.for_each_unknown(request.extensions(), each);
    }
}
