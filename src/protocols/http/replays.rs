//! HTTP's side of the [`Replays`] trait.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body::Body;

use super::HttpLookup;
use super::lookup::{Answer, Kept};
use super::stored::StoredResponse;
use crate::key::Key;
use crate::lookup::{Captured, Replays, Variant};
use crate::outcome::NotStored;
use crate::protocols::head::Head;

impl<K: Key> HttpLookup<K> {
    fn vary_by_declared_query(&self, uri: &Uri, variant: &mut Variant) {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        for (name, value) in pairs {
            if self.declared_query.iter().any(|declared| *declared == name) {
                variant.field(name.as_bytes());
                variant.field(value.as_bytes());
            }
        }
    }
}

impl<K, ReqBody, ResBody, Err> Replays<Request<ReqBody>, Answer<ResBody, Err>, Kept<K>>
    for HttpLookup<K>
where
    K: Key,
    ReqBody: Body,
    ResBody: Body<Data = Bytes>,
{
    type Absence = StoredResponse;

    #[inline]
    fn variant(&self, _: &Kept<K>, request: &mut Request<ReqBody>, variant: &mut Variant) {
        // The answer may depend on the body, which is not read.
        if !request.body().is_end_stream() && request.body().size_hint().exact() != Some(0) {
            variant.set_private();
        }
        variant.field(&[
            u8::from(request.method() == Method::HEAD),
            u8::from(self.callers.is_same_for_all),
        ]);
        if self.callers.is_same_for_all {
            self.locate.variant_for_all_callers(request, variant);
            self.vary_by_declared_query(request.uri(), variant);
        } else {
            Head::vary_by_url(request, variant);
        }
        Head::vary_by_route(request, variant);
        self.callers.vary(request.headers(), request.extensions(), variant);
    }

    #[inline]
    fn keep(&self, kept: &mut Kept<K>, request: &Request<ReqBody>) {
        let left_out = request.headers().iter().filter(|(name, _)| !self.callers.splits_by(name));
        kept.left_out = left_out.map(|(name, value)| (name.clone(), value.clone())).collect();
    }

    fn poll_capture(
        &self,
        kept: &Kept<K>,
        answer: &mut Answer<ResBody, Err>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Captured<StoredResponse>, NotStored>> {
        let response = answer.as_mut().map_err(|_| NotStored::Incomplete)?;
        StoredResponse::poll_capture(
            response,
            &self.callers,
            &kept.left_out,
            self.max_body,
            &self.last_head,
            cx,
        )
    }

    #[inline]
    fn replay(
        &self,
        stored: &StoredResponse,
        request: &Request<ReqBody>,
        age: Duration,
    ) -> Option<Answer<ResBody, Err>> {
        stored.replay(request.headers(), age).map(|response| Ok(self.marked_absent(response)))
    }

    fn variant_headers(&self, request: &Request<ReqBody>, each: &mut dyn FnMut(&str, &[u8])) {
        self.callers.variant_headers(request.headers(), each);
    }

    fn unknown_extensions(&self, request: &Request<ReqBody>, each: &mut dyn FnMut(&str)) {
        self.callers.extensions.for_each_unknown(request.extensions(), each);
    }
}
