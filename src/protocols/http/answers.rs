//! The responses that an HTTP lookup makes itself: rejections and refusals.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;

use super::{Absent, HttpLookup, ResponseBody};
use crate::key::Key;
use crate::lookup::Verdict;
use crate::protocols::head::Head;

/// Gives `None` if the user's response cannot be used.
pub(crate) type MakeRejection<K> = dyn Fn(K, &Request<()>) -> Option<Response<Bytes>> + Send + Sync;
/// Gives `None` if the user's response cannot be used.
pub(crate) type MakeRefusal = dyn Fn(&Request<()>) -> Option<Response<Bytes>> + Send + Sync;

impl<K: Key> HttpLookup<K> {
    /// `key` is the request's key, if that was kept when it was first read.
    #[inline]
    pub(super) fn rejection<B: Body<Data = Bytes>>(
        &self,
        key: Option<K>,
        head: &mut Head<'_>,
    ) -> Option<Response<ResponseBody<B>>> {
        let response: Response<Bytes> = match &self.make_rejection {
            Some(make) => {
                let key: K = key.or_else(|| self.locate.key(head).into_key())?;
                head.as_request(|request| make(key, request))?
            }
            None => empty(StatusCode::NOT_FOUND),
        };
        Some(self.marked_absent(finish(response, head.method())))
    }

    /// Marks the guard's own "not found", if the layers further out would not recognise it.
    #[inline]
    pub(super) fn marked_absent<B>(&self, mut response: Response<B>) -> Response<B> {
        if self.verdict(&response) != Verdict::Absent {
            response.extensions_mut().insert(Absent);
        }
        response
    }
}

/// The user's refusal, or else a 429.
pub(super) fn refusal<B: Body<Data = Bytes>>(
    own: Option<Response<Bytes>>,
    method: &Method,
) -> Response<ResponseBody<B>> {
    let mut response: Response<Bytes> = own.unwrap_or_else(|| empty(StatusCode::TOO_MANY_REQUESTS));
    response.headers_mut().entry(RETRY_AFTER).or_insert(HeaderValue::from_static("5"));
    finish(response, method)
}

#[inline]
fn empty(status: StatusCode) -> Response<Bytes> {
    let mut response: Response<Bytes> = Response::default();
    *response.status_mut() = status;
    response
}

#[inline]
fn finish<B: Body<Data = Bytes>>(
    mut response: Response<Bytes>,
    method: &Method,
) -> Response<ResponseBody<B>> {
    const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
    // A cache downstream would keep a bare 404, and would not hear that the record has come.
    response.headers_mut().entry(CACHE_CONTROL).or_insert(NO_STORE);
    if method == Method::HEAD && !response.body().is_empty() {
        let body: Bytes = std::mem::take(response.body_mut());
        response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    }
    response.map(ResponseBody::made)
}
