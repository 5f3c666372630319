//! How a user describes an HTTP lookup.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode};

use super::callers::{Callers, caller_options};
use super::locate::{ByRequest, Locate};
use super::stored::LastHead;
use crate::key::Key;
use crate::sync::Once;

type AbsenceTest = dyn Fn(StatusCode, &HeaderMap) -> bool + Send + Sync;
type MakeAnswer<K> = dyn Fn(K) -> Option<Response<Bytes>> + Send + Sync;

/// A lookup that reads the key with your closure. If the closure returns `None`, the request goes to
/// the inner service and is not counted.
///
/// Parse as the handler does: if the handler takes `007` for 7, so must the closure.
///
/// ```
/// use tower_miss_guard::http::by_request;
///
/// let by_id = by_request(|request| request.uri().path().strip_prefix("/users/")?.parse::<u64>().ok())
///     .existence_is_public();
/// ```
pub fn by_request<K, F>(key_of: F) -> HttpLookup<K>
where
    K: Key,
    F: Fn(&Request<()>) -> Option<K> + Send + Sync + 'static,
{
    HttpLookup::new(ByRequest(key_of))
}

/// Tells a layer where the key is in an HTTP request, and who may be told that it is missing.
///
/// Make one with [`by_url`](super::by_url), [`by_request`] or a function of the `axum` module, and pass
/// it to [`Keyspace::protect`](crate::Keyspace::protect). The [module](crate::http) has the rules.
///
/// ```
/// # use tower_miss_guard::http::by_request;
/// // Your authentication layer puts this in the request's extensions.
/// #[derive(Clone, Hash)]
/// struct UserId(i64);
///
/// let by_name = by_request(|request| Some(request.uri().path().strip_prefix("/docs/")?.to_owned()))
///     .existence_known_to::<UserId>()
///     .vary_by_extension::<UserId>();
/// ```
#[must_use]
pub struct HttpLookup<K> {
    pub(super) locate: Arc<dyn Locate<K>>,
    pub(super) is_key_in_url: bool,
    pub(super) last_head: Arc<LastHead>,
    pub(crate) callers: Callers,
    pub(super) is_absent: Option<Arc<AbsenceTest>>,
    pub(crate) not_found: Option<Arc<MakeAnswer<K>>>,
    pub(super) declared_query: Vec<String>,
    pub(super) read_only_posts: Vec<String>,
    pub(super) writes_anywhere: bool,
    pub(super) must_exist_for: Vec<Method>,
    pub(super) may_reject_write: fn(&Extensions) -> bool,
    /// Whether a success is the same for a missing key, as an empty list is.
    pub(crate) is_list: bool,
    pub(super) warned_of_axum: Arc<Once>,
    pub(super) labels_storage_hits: bool,
    pub(super) max_body: usize,
}

impl<K: Key> HttpLookup<K> {
    pub(crate) fn new(locate: impl Locate<K>) -> Self {
        Self {
            is_key_in_url: locate.is_key_in_url(),
            locate: Arc::new(locate),
            callers: Callers::default(),
            last_head: Arc::default(),
            is_absent: None,
            not_found: None,
            declared_query: Vec::new(),
            read_only_posts: Vec::new(),
            writes_anywhere: false,
            must_exist_for: Vec::new(),
            may_reject_write: |_| true,
            is_list: false,
            warned_of_axum: Arc::default(),
            labels_storage_hits: false,
            max_body: 256 * 1024,
        }
    }

    caller_options!();

    /// Declares that "not found" depends on this query parameter. You need it only with
    /// [`same_for_all_callers`](Self::same_for_all_callers), which otherwise ignores the query string.
    pub fn vary_by_query(mut self, name: impl Into<String>) -> Self {
        self.declared_query.push(name.into());
        self
    }

    /// Says which responses mean that the record is missing, in place of 404 and 410. A handler can
    /// also mark one with [`Absent`](super::Absent).
    pub fn absent_when(
        self,
        test: impl Fn(StatusCode, &HeaderMap) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_absent: Some(Arc::new(test)), ..self }
    }

    /// Sets the response for a rejected key, in place of an empty 404. Make it look as
    /// the handler's own does, status included. It gets `Cache-Control: no-store`, unless it
    /// has a `Cache-Control` header of its own.
    pub fn not_found_response<B: Into<Bytes>>(
        self,
        make: impl Fn(K) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        Self { not_found: Some(Arc::new(move |key| Some(make(key).map(Into::into)))), ..self }
    }

    /// Declares that a request with one of these methods fails with "not found" unless the key's record
    /// exists, as `POST /articles/{slug}/favorite` does. It is then rejected as a read would be.
    ///
    /// Leave out a method that may create the record, or that succeeds either way. With
    /// [`by_url`](super::by_url), any method but DELETE needs [`narrow_writes`](Self::narrow_writes) too.
    pub fn must_exist_for(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.must_exist_for.extend(methods);
        self
    }

    /// Limits [`must_exist_for`](Self::must_exist_for) to requests that have the extension `T`, which
    /// your authentication layer adds. Other writes go to the handler, and get its 401 even if the
    /// record is missing. Use it where anyone may read, and only members may write.
    pub fn reject_writes_only_with<T: Send + Sync + 'static>(self) -> Self {
        Self { may_reject_write: |extensions| extensions.get::<T>().is_some(), ..self }
    }

    /// Declares that a POST to this exact path, or axum route, creates nothing.
    pub fn read_only_post(mut self, path: impl Into<String>) -> Self {
        self.read_only_posts.push(path.into());
        self
    }

    /// Puts [`Outcome::StorageHit`](crate::Outcome::StorageHit) on the responses for records that
    /// exist, as the other outcomes are put on theirs. It costs each of them three allocations.
    pub fn label_storage_hits(self) -> Self {
        Self { labels_storage_hits: true, ..self }
    }

    /// The longest body that is remembered. A longer one streams through. The default is 256 KiB.
    pub fn max_body_bytes(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }
}

impl<K> Clone for HttpLookup<K> {
    fn clone(&self) -> Self {
        Self {
            locate: self.locate.clone(),
            callers: self.callers.clone(),
            last_head: self.last_head.clone(),
            is_absent: self.is_absent.clone(),
            not_found: self.not_found.clone(),
            declared_query: self.declared_query.clone(),
            read_only_posts: self.read_only_posts.clone(),
            must_exist_for: self.must_exist_for.clone(),
            warned_of_axum: self.warned_of_axum.clone(),
            ..*self
        }
    }
}

impl<K> fmt::Debug for HttpLookup<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpLookup").finish_non_exhaustive()
    }
}
