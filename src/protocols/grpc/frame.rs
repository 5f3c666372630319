//! The one message of a unary request.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::GzDecoder;
use http::{HeaderMap, HeaderName};

/// A flag for compression, and a big-endian length.
pub(super) const PREFIX: usize = 5;

pub(super) const IDENTITY: &[u8] = b"identity";
pub(super) const GZIP: &[u8] = b"gzip";

#[inline]
pub(super) fn encoding(headers: &HeaderMap) -> &[u8] {
    static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
    headers.get(&GRPC_ENCODING).map_or(IDENTITY, http::HeaderValue::as_bytes)
}

/// Whether a body that starts so may still be one message, in at most `cap` bytes with its prefix.
pub(super) fn may_fit(start: &[u8], cap: usize) -> bool {
    start.first_chunk::<PREFIX>().is_none_or(|&[_, len @ ..]| {
        let framed = u64::from(u32::from_be_bytes(len)) + PREFIX as u64;
        (start.len() as u64..=cap as u64).contains(&framed)
    })
}

/// `None` unless the body is exactly one message that is at most `cap` bytes once decompressed.
pub(super) fn message(body: &[u8], is_gzip: bool, cap: usize) -> Option<Cow<'_, [u8]>> {
    let (&[compressed, len @ ..], payload) = body.split_first_chunk::<PREFIX>()?;
    if usize::try_from(u32::from_be_bytes(len)) != Ok(payload.len()) {
        return None;
    }
    match (compressed, is_gzip) {
        (0, _) => Some(Cow::Borrowed(payload)),
        (1, true) => {
            let mut decoder: GzDecoder<&[u8]> = GzDecoder::new(payload);
            let mut message: Vec<u8> = Vec::new();
            decoder.by_ref().take((cap as u64).saturating_add(1)).read_to_end(&mut message).ok()?;
            // Servers differ on whether a second gzip member is part of the message.
            (message.len() <= cap && decoder.into_inner().is_empty()).then_some(Cow::Owned(message))
        }
        _ => None,
    }
}

/// Other codecs, and grpc-web's framing, would be misread as protobuf.
pub(super) fn is_protobuf(headers: &HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    content_type
        .is_some_and(|value| value == "application/grpc" || value == "application/grpc+proto")
}
