//! Makes the guard's own answers from anything that axum can turn into a response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Body as _;

use crate::key::Key;
use crate::protocols::http::HttpLookup;
use crate::protocols::http::options::Subject;
use crate::sync::Once;

impl<K: Key> HttpLookup<K> {
    /// Sets the body and headers of the 404 for a rejected key. The body must not be a stream. For
    /// another status, or to see the request, use [`reject_with`](Self::reject_with).
    pub fn not_found<R: IntoResponse>(self, make: impl Fn(K) -> R + Send + Sync + 'static) -> Self {
        self.reject_with_any(move |key, _| (StatusCode::NOT_FOUND, make(key)))
    }

    /// Guards a list that is filtered by the key, such as `GET /articles?author=ada`. A missing key is
    /// answered with what `make` returns, which should be the handler's own empty list, with its 200.
    ///
    /// The handler's 200 then says nothing of whether the key exists. So the keyspace needs a filter
    /// to tell whether there is a flood.
    pub fn empty_list<R: IntoResponse>(
        mut self,
        make: impl Fn(K) -> R + Send + Sync + 'static,
    ) -> Self {
        // A token must stay secret, whatever its rejection looks like.
        if self.subject == Subject::Record {
            self.subject = Subject::List;
        }
        self.reject_with_any(move |key, _| make(key))
    }

    pub(super) fn reject_with_any<R: IntoResponse>(
        mut self,
        make: impl Fn(K, &Request<()>) -> R + Send + Sync + 'static,
    ) -> Self {
        let warned: Once = Once::default();
        self.make_rejection = Some(Arc::new(move |key, request| {
            collect_or_warn(make(key, request), &warned, "no key is rejected")
        }));
        self
    }

    pub(super) fn refuse_with_any<R: IntoResponse>(
        mut self,
        make: impl Fn(&Request<()>) -> R + Send + Sync + 'static,
    ) -> Self {
        let warned: Once = Once::default();
        self.make_refusal = Some(Arc::new(move |request| {
            collect_or_warn(make(request), &warned, "refusals are an empty 429")
        }));
        self
    }

    #[track_caller]
    pub(super) fn missing_is(mut self, answer: impl IntoResponse) -> Self {
        let answer: Response<Bytes> =
            collect(answer).expect("`missing_is` needs a body that is complete at once");
        let status: StatusCode = answer.status();
        assert!(
            status != StatusCode::OK && !status.is_server_error(),
            "`missing_is` needs a status that sets a miss apart from a hit and a failure, not {status}"
        );
        let place: Option<Vec<u8>> = redirect_target(answer.headers()).map(<[u8]>::to_vec);
        self.make_rejection = Some(Arc::new(move |_, _| Some(answer.clone())));
        self.absent_when(move |other, headers| {
            other == status && redirect_target(headers) == place.as_deref()
        })
    }
}

/// The `Location` less its query, which often says where to return to.
fn redirect_target(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(LOCATION)?.as_bytes().split(|&byte| byte == b'?').next()
}

fn collect_or_warn(
    answer: impl IntoResponse,
    warned: &Once,
    effect: &str,
) -> Option<Response<Bytes>> {
    let response: Option<Response<Bytes>> = collect(answer);
    if response.is_none() && warned.first() {
        tracing::warn!("{effect}: the guard's own answer needs a body that is complete at once");
    }
    response
}

/// `None` if the body is a stream.
fn collect(answer: impl IntoResponse) -> Option<Response<Bytes>> {
    let mut response: Response<Body> = answer.into_response();
    let cx: &mut Context<'_> = &mut Context::from_waker(Waker::noop());
    let data: Bytes = match Pin::new(response.body_mut()).poll_frame(cx) {
        Poll::Ready(None) => Bytes::new(),
        Poll::Ready(Some(Ok(frame))) if response.body().is_end_stream() => {
            frame.into_data().ok()?
        }
        _ => return None,
    };
    Some(response.map(|_| data))
}
