//! gRPC's side of the [`Lookup`], [`Refusals`] and [`Replays`] traits.

use std::mem;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body as _;
use tonic::body::Body;
use tonic::{Code, Status};

use super::status::{self, StoredStatus};
use super::{GrpcLookup, frame};
use crate::caller::Caller;
use crate::key::{EncodedKey, Key};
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
}

impl<K: Key> GrpcLookup<K> {
    fn method(&self, request: &Request<Body>) -> Option<usize> {
        // Not axum's `OriginalUri`: in a call that a handler forwards, that names another method.
        let path = request.uri().path();
        self.methods.iter().position(|listed| listed.path == path)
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
        let Some(method) = self.method(request) else { return Poll::Ready(Intent::Foreign) };
        let reader = &self.methods[method].reader;
        let encoding = frame::encoding(request.headers());
        reading.method = method;
        reading.is_gzip = encoding == frame::GZIP;
        let is_encoding_served: bool = self.methods[method].serves(encoding);
        if request.method() != Method::POST {
            // tonic serves a message whatever the HTTP method.
            let is_bare = request.body().is_end_stream();
            return Poll::Ready(if is_bare { Intent::Other } else { Intent::Unreadable });
        }
        if !frame::is_protobuf(request.headers()) {
            return Poll::Ready(Intent::Unreadable);
        }
        let mut body =
            reading.body.take().unwrap_or_else(|| Buffered::new(mem::take(request.body_mut())));
        let cap = self.max_message.saturating_add(frame::PREFIX);
        if body.poll_fill_while(cap, |start| frame::may_fit(start, cap), cx).is_pending() {
            reading.body = Some(body);
            return Poll::Pending;
        }
        let message =
            body.whole().and_then(|body| frame::message(body, reading.is_gzip, self.max_message));
        let key = message.and_then(|message| {
            let (key, declared) = reader(&message, request.headers(), self.callers.merged)?;
            reading.message = declared.unwrap_or_else(|| message.into_owned());
            Some(key)
        });
        let may_be_told = is_encoding_served && self.callers.may_be_told(request.extensions());
        let intent =
            key.map_or(Intent::Unreadable, |key| read_intent(EncodedKey::new(&key), may_be_told));
        *request.body_mut() = Body::new(body);
        Poll::Ready(intent)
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
        let verdict = ready!(status::poll_verdict(response, cx));
        if reading.is_gzip && matches!(verdict, Verdict::Found | Verdict::Absent) {
            self.methods[reading.method].accepts_gzip.first();
        }
        Poll::Ready(verdict)
    }

    fn reject(&self, reading: &mut Reading, request: &mut Request<Body>) -> Option<Answer<B, Err>> {
        let method = &self.methods[reading.method];
        let status = match &self.not_found {
            Some(make) => make((method.reader)(&reading.message, request.headers(), false)?.0),
            None => Status::not_found("not found"),
        };
        // The user gives the message and details, and the code is ours.
        let details = Bytes::copy_from_slice(status.details());
        let status = Status::with_details_and_metadata(
            Code::NotFound,
            status.message(),
            details,
            status.metadata().clone(),
        );
        Some(Ok(status.into_http()))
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
            && self.callers.may_be_told(request.extensions())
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
        if self.callers.merged {
            variant.field(request.uri().path().as_bytes());
            variant.field(Head::original_uri(request).path().as_bytes());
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
