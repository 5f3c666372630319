//! The status of a response, and a NOT_FOUND as it is kept and replayed.

use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE};
use http::{HeaderMap, HeaderName, Response, StatusCode};
use http_body::Body;
use tonic::{Code, Status};

use crate::lookup::{Captured, Verdict};
use crate::outcome::NotStored;
use crate::protocols::http::ResponseBody;
use crate::protocols::http::fields::{heap_bytes, replayable, wire_bytes};
use crate::protocols::http::freshness::freshness;
use crate::protocols::http::stored::MAX_HEADER_BYTES;
use crate::protocols::http::verdict::{is_refusal, verdict_of_status};

/// Reads no further than the first frame that holds anything.
pub(super) fn poll_verdict<B: Body<Data = Bytes>>(
    response: &mut Response<ResponseBody<B>>,
    cx: &mut Context<'_>,
) -> Poll<Verdict> {
    if is_refusal(response) {
        return Poll::Ready(Verdict::Error);
    }
    if response.status() != StatusCode::OK {
        return Poll::Ready(match verdict_of_status(response.status()) {
            // To a gRPC client, every status but 200 is a failure.
            Verdict::Found | Verdict::Redirected => Verdict::Error,
            verdict => verdict,
        });
    }
    let in_headers: Option<Verdict> = verdict(response.headers());
    // NOT_FOUND in the headers is believed only if nothing follows it.
    let is_final: bool = response.body().is_end_stream()
        || in_headers.is_some_and(|verdict| verdict != Verdict::Absent);
    let verdict: Option<Verdict> = if is_final {
        in_headers
    } else {
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_grpc: bool =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        let Some(body) = response.body_mut().buffered() else { return Poll::Ready(Verdict::Error) };
        ready!(body.poll_fill(0, cx));
        match body.stop().map(|first| first.trailers_ref()) {
            Some(Some(trailers)) => verdict(trailers),
            // A proxy's own page is not a record.
            Some(None) => is_grpc.then_some(Verdict::Found),
            None => body.whole().and(in_headers),
        }
    };
    // A call that ends or breaks with no status has failed.
    Poll::Ready(verdict.unwrap_or(Verdict::Error))
}

/// What a status means when no message came before it.
fn verdict(fields: &HeaderMap) -> Option<Verdict> {
    Some(match Code::from_bytes(fields.get(Status::GRPC_STATUS)?.as_bytes()) {
        Code::NotFound => Verdict::Absent,
        Code::ResourceExhausted => Verdict::Overloaded,
        Code::InvalidArgument
        | Code::AlreadyExists
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::OutOfRange
        | Code::Unauthenticated => Verdict::Other,
        // OK too, since a unary call that succeeds has a message.
        _ => Verdict::Error,
    })
}

fn is_status(name: &HeaderName) -> bool {
    [Status::GRPC_STATUS, Status::GRPC_MESSAGE, Status::GRPC_STATUS_DETAILS].contains(name)
}

/// What a [`GrpcLookup`](super::GrpcLookup) remembers: a trailers-only response.
#[derive(Debug)]
pub struct StoredStatus(HeaderMap);

impl StoredStatus {
    /// `response` is one that [`poll_verdict`] took for "not found".
    pub(super) fn capture<B: Body<Data = Bytes>>(
        response: &Response<ResponseBody<B>>,
    ) -> Result<Captured<Self>, NotStored> {
        let headers: &HeaderMap = response.headers();
        let trailers: Option<&HeaderMap> = response.body().trailers();
        if wire_bytes(headers) + trailers.map_or(0, wire_bytes) > MAX_HEADER_BYTES {
            return Err(NotStored::TooLarge);
        }
        let fields: HeaderMap = replayable(headers)
            .filter(|(name, _)| trailers.is_none() || !is_status(name))
            .chain(trailers.into_iter().flat_map(replayable))
            // A client fails a call whose encoding it lacks, even one with no message.
            .filter(|(name, _)| name != DATE && name != CONTENT_LENGTH && name != "grpc-encoding")
            .collect();
        let fresh = freshness(&fields, SystemTime::now())?;
        let bytes: usize = heap_bytes(&fields);
        Ok(fresh.apply_to(Captured::new(Self(fields), bytes)))
    }

    pub(super) fn replay<B: Body>(&self) -> Response<ResponseBody<B>> {
        let mut response = Response::<ResponseBody<B>>::default();
        *response.headers_mut() = self.0.clone();
        response
    }
}
