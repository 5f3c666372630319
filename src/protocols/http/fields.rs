//! Header fields that belong to one request or one connection.

use headers::{Connection, HeaderMapExt};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Tracing and request ids. `baggage` is not one: it can carry a tenant.
#[inline]
fn names_one_request(name: &str) -> bool {
    matches!(
        name,
        "traceparent"
            | "tracestate"
            | "traceresponse"
            | "b3"
            | "x-b3-traceid"
            | "x-b3-spanid"
            | "x-b3-parentspanid"
            | "x-b3-sampled"
            | "x-b3-flags"
            | "request-id"
            | "x-request-id"
            | "x-request-start"
            | "x-correlation-id"
            | "x-amzn-trace-id"
            | "x-amzn-requestid"
            | "x-amz-request-id"
            | "x-amz-cf-id"
            | "x-cloud-trace-context"
            | "x-datadog-trace-id"
            | "x-datadog-parent-id"
            | "x-datadog-sampling-priority"
            | "x-datadog-tags"
            | "sentry-trace"
            | "uber-trace-id"
            | "cf-ray"
            | "grpc-trace-bin"
    )
}

/// Request headers that no "not found" depends on, unless its `Vary` says so.
#[inline]
pub(super) fn is_irrelevant(name: &HeaderName) -> bool {
    let name = name.as_str();
    names_one_request(name)
        || matches!(
            name,
            "cache-control"
                | "pragma"
                | "connection"
                | "keep-alive"
                | "grpc-timeout"
                | "x-envoy-expected-rq-timeout-ms"
        )
}

/// What browsers, HTTP libraries and proxies send for anyone. Any other header may be a credential.
#[inline]
pub(super) fn is_ordinary(name: &HeaderName) -> bool {
    let text = name.as_str();
    matches!(
        text,
        "host"
            | "user-agent"
            | "accept"
            | "accept-encoding"
            | "accept-language"
            | "accept-charset"
            | "referer"
            | "origin"
            | "priority"
            | "dnt"
            | "te"
            | "range"
            | "if-range"
            | "if-none-match"
            | "if-modified-since"
            | "upgrade-insecure-requests"
            | "content-type"
            | "content-length"
            | "grpc-encoding"
            | "grpc-accept-encoding"
            | "via"
            | "forwarded"
            | "x-forwarded-for"
            | "x-forwarded-host"
            | "x-forwarded-port"
            | "x-forwarded-proto"
            | "x-real-ip"
            | "cdn-loop"
            | "cf-connecting-ip"
            | "cf-ipcountry"
            | "cf-visitor"
            | "sec-gpc"
    ) || text.starts_with("sec-ch-")
        || text.starts_with("sec-fetch-")
        || is_irrelevant(name)
}

/// A proxy beneath drops the fields that `Connection` names, which can change its answer.
#[inline]
pub(super) fn drops_fields(name: &HeaderName, value: &HeaderValue) -> bool {
    let is = |option: &[u8]| value.as_bytes().eq_ignore_ascii_case(option);
    name == http::header::CONNECTION && !is(b"keep-alive") && !is(b"close")
}

/// RFC 9110 section 7.6.1 and RFC 9111 section 3.1.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// A value may be a slice of a connection's whole read buffer, which a clone would keep alive.
pub(super) fn detached(value: &HeaderValue) -> HeaderValue {
    let mut copy = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
    copy.set_sensitive(value.is_sensitive());
    copy
}

/// The response fields that may be shown to another request.
pub(crate) fn replayable(headers: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let connection = headers.typed_get::<Connection>();
    let kept = headers.iter().filter(move |&(name, _)| {
        !is_hop_by_hop(name.as_str())
            && !names_one_request(name.as_str())
            && !connection.as_ref().is_some_and(|connection| connection.contains(name))
    });
    kept.map(|(name, value)| (name.clone(), detached(value)))
}

pub(crate) fn wire_bytes(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum()
}

pub(crate) fn heap_bytes(headers: &HeaderMap) -> usize {
    const SLOT: usize = 120;
    headers.capacity().max(headers.len()) * SLOT + wire_bytes(headers)
}
