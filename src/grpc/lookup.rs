//! gRPC's side of the [`Lookup`] trait.

use std::mem;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, DATE, SET_COOKIE};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body as _;
use tonic::body::Body;
use tonic::{Code, Status};

use super::{GrpcLookup, KeyReader, frame};
use crate::http::buffered::Buffered;
use crate::http::fields::{heap_bytes, replayable, wire_bytes};
use crate::http::locate::Head;
use crate::http::stored::MAX_HEADER_BYTES;
use crate::http::{ResponseBody, callers};
use crate::key::{EncodedKey, Key};
use crate::lookup::{Captured, Intent, Keyed, Lookup, Variant, Verdict};
use crate::outcome::{NotStored, Outcome};

/// A request's body while it is read, and then its message.
#[derive(Default)]
pub struct Reading {
    body: Option<Buffered<Body>>,
    message: Vec<u8>,
}

/// What a [`GrpcLookup`] remembers: a trailers-only response.
#[derive(Debug)]
pub struct StoredStatus(HeaderMap);

impl<K: Key> GrpcLookup<K> {
    fn method(&self, request: &Request<Body>) -> Option<&KeyReader<K>> {
        let path = Head::original_uri(request).path();
        self.methods.iter().find(|(listed, _)| listed == path).map(|(_, reader)| reader)
    }
}

/// The fields that hold the status, if no message came before them.
fn poll_status<B: http_body::Body<Data = Bytes>>(
    response: &mut Response<ResponseBody<B>>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<HeaderMap>, Verdict>> {
    if response.status() != StatusCode::OK {
        return Poll::Ready(Err(if response.status().is_server_error() {
            Verdict::Error
        } else {
            Verdict::Other
        }));
    }
    if response.headers().contains_key(Status::GRPC_STATUS) {
        return Poll::Ready(Ok(None));
    }
    let body = response.body_mut().buffered().ok_or(Verdict::Error)?;
    ready!(body.poll_fill(0, cx));
    // A stream that ends or breaks with no status has failed.
    let first = body.stop().ok_or(Verdict::Error)?;
    Poll::Ready(first.trailers_ref().cloned().map(Some).ok_or(Verdict::Found))
}

fn verdict(fields: &HeaderMap) -> Verdict {
    match fields.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes())) {
        Some(Code::NotFound) => Verdict::Absent,
        Some(
            Code::InvalidArgument
            | Code::AlreadyExists
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::OutOfRange
            | Code::Unauthenticated,
        ) => Verdict::Other,
        // OK too, since a unary call that succeeds has a message.
        _ => Verdict::Error,
    }
}

impl<K: Key> Keyed for GrpcLookup<K> {
    type Key = K;
}

impl<K: Key, B: http_body::Body<Data = Bytes>, Err> Lookup<Request<Body>, Response<B>, Err>
    for GrpcLookup<K>
{
    type Response = Response<ResponseBody<B>>;
    type Absence = StoredStatus;
    type State = Reading;

    fn poll_intent(
        &self,
        reading: &mut Reading,
        request: &mut Request<Body>,
        cx: &mut Context<'_>,
    ) -> Poll<Intent<K>> {
        let Some(reader) = self.method(request) else { return Poll::Ready(Intent::Foreign) };
        if request.method() != Method::POST {
            return Poll::Ready(Intent::Other);
        }
        let cap = self.max_message.saturating_add(frame::PREFIX);
        if !frame::is_protobuf(request.headers()) || request.body().size_hint().lower() > cap as u64
        {
            return Poll::Ready(Intent::Unreadable);
        }
        let mut body =
            reading.body.take().unwrap_or_else(|| Buffered::new(mem::take(request.body_mut())));
        if body.poll_fill(cap, cx).is_pending() {
            reading.body = Some(body);
            return Poll::Pending;
        }
        let message =
            body.whole().and_then(|body| frame::message(body, request.headers(), self.max_message));
        let key = message.and_then(|message| {
            let (key, declared) = reader(&message, request.headers(), self.callers.merged)?;
            reading.message = declared.unwrap_or_else(|| message.into_owned());
            Some(key)
        });
        let intent = key.map_or(Intent::Unreadable, |key| Intent::Read(EncodedKey::new(&key)));
        *request.body_mut() = Body::new(body);
        Poll::Ready(intent)
    }

    fn variant(&self, reading: &Reading, request: &mut Request<Body>, variant: &mut Variant) {
        if self.callers.merged {
            variant.field(request.uri().path().as_bytes());
        } else {
            Head::vary_by_url(request, variant);
        }
        variant.field(&reading.message);
        self.callers.vary(request.headers(), request.extensions(), variant);
    }

    fn keep(&self, reading: &mut Reading, _: &Request<Body>) {
        reading.message = Vec::new();
    }

    fn forward(response: Response<B>) -> Self::Response {
        response.map(ResponseBody::inner)
    }

    fn poll_verdict(
        &self,
        answer: &mut Result<Self::Response, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Verdict> {
        let Ok(response) = answer else { return Poll::Ready(Verdict::Error) };
        Poll::Ready(match ready!(poll_status(response, cx)) {
            Ok(trailers) => verdict(trailers.as_ref().unwrap_or(response.headers())),
            Err(verdict) => verdict,
        })
    }

    fn poll_capture(
        &self,
        _: &Reading,
        answer: &mut Result<Self::Response, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Captured<StoredStatus>, NotStored>> {
        let response = answer.as_mut().map_err(|_| NotStored::Incomplete)?;
        let trailers = ready!(poll_status(response, cx))
            .map_err(|_| NotStored::Incomplete)?
            .unwrap_or_default();
        if wire_bytes(response.headers()) + wire_bytes(&trailers) > MAX_HEADER_BYTES {
            return Poll::Ready(Err(NotStored::TooLarge));
        }
        let fields = replayable(response.headers()).chain(replayable(&trailers));
        let fields: HeaderMap =
            fields.filter(|(name, _)| name != DATE && name != CONTENT_LENGTH).collect();
        if fields.contains_key(SET_COOKIE) {
            return Poll::Ready(Err(NotStored::SetCookie));
        }
        let bytes = heap_bytes(&fields);
        Poll::Ready(Ok(Captured::new(StoredStatus(fields), bytes)))
    }

    fn replay(
        &self,
        stored: &StoredStatus,
        _: &Request<Body>,
        _: Duration,
    ) -> Option<Result<Self::Response, Err>> {
        let mut response = Response::<ResponseBody<B>>::default();
        *response.headers_mut() = stored.0.clone();
        Some(Ok(response))
    }

    fn reject(
        &self,
        reading: &Reading,
        request: &mut Request<Body>,
    ) -> Option<Result<Self::Response, Err>> {
        if !self.callers.may_know(request.extensions()) {
            return None;
        }
        let status = match &self.not_found {
            Some(make) => {
                make(self.method(request)?(&reading.message, request.headers(), false)?.0)
            }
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

    fn outcome(response: &Self::Response) -> Option<Outcome> {
        callers::outcome(response)
    }

    fn set_outcome(response: &mut Self::Response, outcome: Outcome) {
        response.extensions_mut().insert(outcome);
    }

    fn note_split(&self, request: &Request<Body>) {
        self.callers.note_split(request);
    }
}
