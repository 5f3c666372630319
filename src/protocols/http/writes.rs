//! HTTP's side of the [`Writes`] trait.

use bytes::Bytes;
use headers::{ContentLength, HeaderMapExt};
use http::StatusCode;
use http_body::Body;

use super::HttpLookup;
use super::lookup::{Answer, Kept};
use crate::key::Key;
use crate::lookup::{OpenWrite, WriteEnd, Writes};

impl<K: Key, B: Body<Data = Bytes>, Err> Writes<K, Answer<B, Err>, Kept<K>> for HttpLookup<K> {
    fn write_end(&self, kept: &Kept<K>, answer: &Answer<B, Err>) -> WriteEnd<K> {
        let Ok(response) = answer else { return WriteEnd::Unsettled(Vec::new()) };
        let named = || match &kept.target {
            Some(target) => self.locate.named_by_response(target, response.headers()),
            None => Vec::new(),
        };
        match response.status() {
            // These two say that the record is there.
            StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => WriteEnd::Done(named()),
            // A timeout layer beneath answers so after it has cancelled the handler.
            StatusCode::REQUEST_TIMEOUT => WriteEnd::Unsettled(named()),
            status if status.is_client_error() => WriteEnd::Refused,
            status if status.is_server_error() || status == StatusCode::ACCEPTED => {
                WriteEnd::Unsettled(named())
            }
            _ => WriteEnd::Done(named()),
        }
    }

    fn end_write_with_body(&self, answer: &mut Answer<B, Err>, write: &dyn Fn() -> OpenWrite) {
        if let Ok(response) = answer {
            let len = response.headers().typed_get().map(|ContentLength(len)| len);
            response.body_mut().end_write_with_it(len, write);
        }
    }
}
