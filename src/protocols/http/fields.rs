//! What each header field has to do with an answer.

use headers::{Connection, HeaderMapExt};
use http::{HeaderMap, HeaderName, HeaderValue};

/// The kinds of header field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    /// A request id, a trace or a timestamp: each request has its own.
    RequestId,
    /// About caching, deadlines or the connection.
    Transport,
    /// The client's address, or a list that has it, as a proxy gives it.
    ClientAddress,
    /// What browsers, HTTP libraries and proxies send for anyone. An answer may depend on it.
    Ordinary,
    /// Any other, which may be a credential. `baggage` is one, since it can carry a tenant.
    Other,
}

impl Field {
    #[inline]
    pub(super) fn of(name: &HeaderName) -> Self {
        match name.as_str() {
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
            | "sec-gpc"
            | "via"
            | "forwarded"
            | "x-forwarded-host"
            | "x-forwarded-port"
            | "x-forwarded-proto"
            | "x-forwarded-scheme"
            | "x-forwarded-server"
            | "x-forwarded-ssl"
            | "x-forwarded-tlsversion"
            | "cdn-loop"
            | "cf-ipcountry"
            | "cf-visitor"
            | "fly-region"
            | "fly-forwarded-port"
            | "fly-forwarded-proto"
            | "fly-forwarded-ssl"
            | "x-azure-ja4-fingerprint"
            | "x-azure-requestchain" => Self::Ordinary,
            "x-forwarded-for"
            | "x-original-forwarded-for"
            | "x-real-ip"
            | "x-client-ip"
            | "client-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
            | "cf-connecting-ipv6"
            | "cloudfront-viewer-address"
            | "fastly-client-ip"
            | "fly-client-ip"
            | "x-azure-clientip"
            | "x-azure-socketip"
            | "x-envoy-external-address" => Self::ClientAddress,
            "cache-control"
            | "pragma"
            | "connection"
            | "keep-alive"
            | "grpc-timeout"
            | "x-client-port"
            | "x-envoy-attempt-count"
            | "x-envoy-expected-rq-timeout-ms" => Self::Transport,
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
            | "x-client-trace-id"
            | "x-amzn-trace-id"
            | "x-amzn-requestid"
            | "x-amz-request-id"
            | "x-amz-cf-id"
            | "x-appgw-trace-id"
            | "x-arr-log-id"
            | "x-azure-ref"
            | "x-cloud-trace-context"
            | "x-datadog-trace-id"
            | "x-datadog-parent-id"
            | "x-datadog-sampling-priority"
            | "x-datadog-tags"
            | "x-timer"
            | "x-varnish"
            | "connect-time"
            | "total-route-time"
            | "fly-request-id"
            | "fly-traceparent"
            | "fly-tracestate"
            | "sentry-trace"
            | "uber-trace-id"
            | "cf-ray"
            | "grpc-trace-bin" => Self::RequestId,
            other if ORDINARY_PREFIXES.iter().any(|prefix| other.starts_with(prefix)) => {
                Self::Ordinary
            }
            _ => Self::Other,
        }
    }

    /// Whether no "not found" depends on such a field, unless its `Vary` says so.
    #[inline]
    pub(super) fn is_irrelevant(self) -> bool {
        matches!(self, Self::RequestId | Self::Transport)
    }
}

/// A browser's hints, and what CloudFront says of a client's place and device.
const ORDINARY_PREFIXES: [&str; 4] =
    ["sec-ch-", "sec-fetch-", "cloudfront-viewer-", "cloudfront-is-"];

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
            && Field::of(name) != Field::RequestId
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
