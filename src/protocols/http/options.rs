//! How a user describes an HTTP lookup.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode};

use super::answers::{MakeRefusal, MakeRejection};
use super::caller_options::caller_options;
use super::callers::Callers;
use super::locate::Locate;
use super::stored::LastHead;
use crate::key::Key;
use crate::protocols::mismatch::Mismatch;
use crate::sync::Once;

type AbsenceTest = dyn Fn(StatusCode, &HeaderMap) -> bool + Send + Sync;

/// What the key is to the request.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "axum"), allow(dead_code, reason = "only route guards have the others"))]
pub(crate) enum Subject {
    /// It names the record that the request reads or writes.
    Record,
    /// It filters a list, which is a success even if the key is missing.
    List,
    /// It is a credential, which is read whatever the request's method.
    Token,
}

/// Tells a layer where the key is in an HTTP request, and who may be told that it is missing.
///
/// Make one with [`by_url`](super::by_url), [`by_path`](super::by_path), [`by_request`](super::by_request)
/// or a function of the `axum` module, and pass it to [`Keyspace::protect`](crate::Keyspace::protect).
/// The [module](crate::http) has the rules.
///
/// ```
/// # use tower_miss_guard::http::by_path;
/// // Your authentication layer puts this in the request's extensions.
/// #[derive(Clone, Hash)]
/// struct UserId(i64);
///
/// let by_name = by_path("/docs/", |name| Some(name.to_owned()))
///     .existence_known_to::<UserId>()
///     .identity::<UserId>();
/// ```
#[must_use]
pub struct HttpLookup<K> {
    pub(super) locate: Arc<dyn Locate<K>>,
    pub(super) is_key_in_url: bool,
    pub(super) last_head: Arc<LastHead>,
    pub(crate) callers: Callers,
    pub(super) is_absent: Option<Arc<AbsenceTest>>,
    pub(crate) make_rejection: Option<Arc<MakeRejection<K>>>,
    pub(crate) make_refusal: Option<Arc<MakeRefusal>>,
    pub(super) declared_query: Vec<String>,
    pub(super) read_only_posts: Vec<String>,
    pub(super) writes_anywhere: bool,
    pub(super) must_exist_for: Vec<Method>,
    pub(crate) subject: Subject,
    /// Whether keys are read as the handler reads them.
    pub(super) parser: Arc<Mismatch>,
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
            make_rejection: None,
            make_refusal: None,
            declared_query: Vec::new(),
            read_only_posts: Vec::new(),
            writes_anywhere: false,
            must_exist_for: Vec::new(),
            subject: Subject::Record,
            parser: Arc::default(),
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

    /// Makes the response for a rejected key, in place of an empty 404. Make it look as the handler's
    /// own does, status included. It gets `Cache-Control: no-store`, unless it has a `Cache-Control`
    /// header of its own.
    ///
    /// If the handler's own status is not 404 or 410, also call [`absent_when`](Self::absent_when).
    pub fn reject_with<B: Into<Bytes>>(
        mut self,
        make: impl Fn(K, &Request<()>) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.make_rejection =
            Some(Arc::new(move |key, request| Some(make(key, request).map(Into::into))));
        self
    }

    /// As [`reject_with`](Self::reject_with), for a response that depends only on the key.
    pub fn not_found_response<B: Into<Bytes>>(
        self,
        make: impl Fn(K) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.reject_with(move |key, _| make(key))
    }

    /// Makes the [miss limit](crate::MissLimitLayer)'s refusal, in place of an empty 429. It gets
    /// `Retry-After: 5` and `Cache-Control: no-store`, unless it has those headers already.
    ///
    /// It must not look like "not found", since the record may exist. Avoid 503 behind a load balancer,
    /// which may take the instance out of service for it.
    pub fn refuse_with<B: Into<Bytes>>(
        mut self,
        make: impl Fn(&Request<()>) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.make_refusal = Some(Arc::new(move |request| Some(make(request).map(Into::into))));
        self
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

    /// Limits [`must_exist_for`](Self::must_exist_for) to requests that pass `test`. Other writes go to
    /// the handler, and get its 401 even if the record is missing. Use it where anyone may read, only
    /// members may write, and the handler's own extractor checks the credential.
    ///
    /// A request that passes `test` with a bad credential gets the rejection, and not the 401. So
    /// verify the credential in `test`, if that takes no I/O. If you give several conditions, a write
    /// must meet them all.
    pub fn reject_writes_only_if(
        mut self,
        test: impl Fn(&HeaderMap, &Extensions) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.callers.write_tests.push(Arc::new(test));
        self
    }

    /// Limits [`must_exist_for`](Self::must_exist_for) to requests that have the extension `T`.
    /// [`identity`](Self::identity) does this too, if `T` implements `Hash`.
    pub fn reject_writes_only_with<T: Send + Sync + 'static>(self) -> Self {
        self.reject_writes_only_if(|_, extensions| extensions.get::<T>().is_some())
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
            make_rejection: self.make_rejection.clone(),
            make_refusal: self.make_refusal.clone(),
            parser: self.parser.clone(),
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
