//! An HTTP "not found", as it is kept and replayed.

use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use headers::{Date, HeaderMapExt, Vary};
use http::header::{AGE, DATE, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version};
use http_body::Body;

use super::body::ResponseBody;
use super::callers::Callers;
use super::fields::{detached, heap_bytes, replayable, wire_bytes};
use super::freshness::freshness;
use crate::lookup::Captured;
use crate::outcome::NotStored;

pub(crate) const MAX_HEADER_BYTES: usize = 8 * 1024;

/// What an [`HttpLookup`](super::HttpLookup) remembers.
#[derive(Debug)]
pub struct StoredResponse {
    head: Arc<StoredHead>,
    body: Bytes,
    age: Duration,
    /// The request's values for what `Vary` names and the variant leaves out.
    selecting: Vec<(HeaderName, Vec<HeaderValue>)>,
}

#[derive(Debug, PartialEq)]
struct StoredHead {
    status: StatusCode,
    version: Version,
    headers: HeaderMap,
}

/// The status and headers that a lookup last stored. Most of its 404s have the same, and one shared
/// copy stays in the processor's cache.
#[derive(Debug, Default)]
pub(super) struct LastHead(Mutex<Weak<StoredHead>>);

impl LastHead {
    fn share(&self, head: StoredHead) -> Arc<StoredHead> {
        let Ok(mut last) = self.0.try_lock() else { return Arc::new(head) };
        // Equality of header maps ignores whether a value is sensitive.
        let is_same = |last: &Arc<StoredHead>| {
            let sensitive =
                |head: &StoredHead| head.headers.values().any(HeaderValue::is_sensitive);
            **last == head && !sensitive(last) && !sensitive(&head)
        };
        let head: Arc<StoredHead> =
            last.upgrade().filter(is_same).unwrap_or_else(|| Arc::new(head));
        *last = Arc::downgrade(&head);
        head
    }
}

impl StoredResponse {
    /// `left_out` holds the request's headers that are not in its variant.
    pub(super) fn poll_capture<B: Body<Data = Bytes>>(
        response: &mut Response<ResponseBody<B>>,
        callers: &Callers,
        left_out: &[(HeaderName, HeaderValue)],
        max_body: usize,
        last_head: &LastHead,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Captured<Self>, NotStored>> {
        if wire_bytes(response.headers()) > MAX_HEADER_BYTES
            || response.body().size_hint().lower() > max_body as u64
        {
            return Poll::Ready(Err(NotStored::TooLarge));
        }
        // RFC 9111 section 3: these make sense only to the request that they answer.
        if matches!(response.status(), StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED) {
            return Poll::Ready(Err(NotStored::Forbidden));
        }
        let now: SystemTime = SystemTime::now();
        let fresh = freshness(response.headers(), now)?;
        let selecting = selecting(response.headers(), callers, left_out)?;
        let body = response.body_mut().buffered().ok_or(NotStored::SecondHand)?;
        ready!(body.poll_fill(max_body, cx));
        if body.stop().is_some_and(|frame| frame.is_data()) {
            return Poll::Ready(Err(NotStored::TooLarge));
        }
        let body: Bytes = Bytes::copy_from_slice(body.whole().ok_or(NotStored::Incomplete)?);

        // An ignored header that comes back as it was sent is a request id of the user's own.
        let is_echo = |field: &(HeaderName, HeaderValue)| {
            callers.ignored.contains(&field.0)
                && !field.0.as_str().starts_with("content-")
                && left_out.contains(field)
        };
        let mut headers: HeaderMap =
            replayable(response.headers()).filter(|field| !is_echo(field)).collect();
        if !headers.contains_key(DATE) {
            // RFC 9110 section 6.6.1.
            headers.typed_insert(Date::from(now));
        }
        headers.insert(AGE, age_value(fresh.age));
        let selecting_bytes = |(name, values): &(HeaderName, Vec<HeaderValue>)| {
            name.as_str().len() + 64 + values.iter().map(|value| value.len() + 64).sum::<usize>()
        };
        let bytes: usize = size_of::<StoredHead>()
            + heap_bytes(&headers)
            + body.len()
            + selecting.iter().map(selecting_bytes).sum::<usize>();
        let head: StoredHead =
            StoredHead { status: response.status(), version: response.version(), headers };
        let stored: Self = Self { head: last_head.share(head), body, age: fresh.age, selecting };
        Poll::Ready(Ok(fresh.apply_to(Captured::new(stored, bytes))))
    }

    #[inline]
    pub(super) fn replay<B: Body<Data = Bytes>>(
        &self,
        request: &HeaderMap,
        resident: Duration,
    ) -> Option<Response<ResponseBody<B>>> {
        if !self.selecting.iter().all(|(name, values)| request.get_all(name).iter().eq(values)) {
            return None;
        }
        let mut response: Response<ResponseBody<B>> =
            Response::new(ResponseBody::made(self.body.clone()));
        *response.status_mut() = self.head.status;
        *response.version_mut() = self.head.version;
        *response.headers_mut() = self.head.headers.clone();
        if let Some(age) = response.headers_mut().get_mut(AGE) {
            *age = age_value(self.age.saturating_add(resident));
        }
        Some(response)
    }
}

/// RFC 9111 section 4.1.
fn selecting(
    response: &HeaderMap,
    callers: &Callers,
    left_out: &[(HeaderName, HeaderValue)],
) -> Result<Vec<(HeaderName, Vec<HeaderValue>)>, NotStored> {
    if response.get_all(VARY).iter().any(|value| value.to_str().is_err()) {
        return Err(NotStored::Forbidden);
    }
    let vary: Option<Vary> = response.typed_get();
    let mut selecting: Vec<(HeaderName, Vec<HeaderValue>)> = Vec::new();
    for name in vary.iter().flat_map(Vary::iter_strs).filter(|name| !name.is_empty()) {
        if name == "*" {
            return Err(NotStored::Forbidden);
        }
        let name: HeaderName = HeaderName::try_from(name).map_err(|_| NotStored::Forbidden)?;
        if !callers.splits_by(&name) {
            let values: Vec<HeaderValue> = left_out
                .iter()
                .filter(|(sent, _)| *sent == name)
                .map(|(_, value)| detached(value))
                .collect();
            selecting.push((name, values));
        }
    }
    Ok(selecting)
}

/// Usual ages are static text, which a hit can use without allocating.
fn age_value(age: Duration) -> HeaderValue {
    static TEXT: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=600).map(|age: u32| age.to_string()).collect());
    let text: Option<&String> = usize::try_from(age.as_secs()).ok().and_then(|age| TEXT.get(age));
    text.map_or_else(|| age.as_secs().into(), |text| HeaderValue::from_static(text))
}
