//! Where in a request the key is.

use std::mem;

#[cfg(feature = "axum")]
use http::Extensions;
use http::{HeaderMap, Method, Request, Uri};

use crate::key::{EncodedKey, Key};
use crate::lookup::Variant;

pub(crate) enum Located<K> {
    Key(K),
    #[cfg_attr(not(feature = "axum"), allow(dead_code, reason = "only routes have parameters"))]
    Unreadable,
    Foreign,
}

/// A request less its body, so that key readers need not be generic.
pub(crate) trait RequestHead {
    fn method(&self) -> &Method;
    fn uri(&self) -> &Uri;
    fn headers(&self) -> &HeaderMap;
    #[cfg(feature = "axum")]
    fn extensions(&self) -> &Extensions;
    #[cfg(feature = "axum")]
    fn extensions_mut(&mut self) -> &mut Extensions;
    fn swap_head(&mut self, other: &mut Request<()>);
}

impl<B> RequestHead for Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn uri(&self) -> &Uri {
        self.uri()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    #[cfg(feature = "axum")]
    fn extensions(&self) -> &Extensions {
        self.extensions()
    }

    #[cfg(feature = "axum")]
    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn swap_head(&mut self, other: &mut Request<()>) {
        mem::swap(self.method_mut(), other.method_mut());
        mem::swap(self.uri_mut(), other.uri_mut());
        mem::swap(self.version_mut(), other.version_mut());
        mem::swap(self.headers_mut(), other.headers_mut());
        mem::swap(self.extensions_mut(), other.extensions_mut());
    }
}

pub(crate) type Head<'a> = dyn RequestHead + 'a;

impl Head<'_> {
    /// The URI that the first router saw, or the request's own if it has met none.
    #[inline]
    pub(crate) fn original_uri(&self) -> &Uri {
        #[cfg(feature = "axum")]
        if let Some(axum::extract::OriginalUri(original)) = self.extensions().get() {
            return original;
        }
        self.uri()
    }

    /// The URI that names the resource. That is the original one, unless a handler has sent its
    /// request on to another server, extensions and all.
    #[inline]
    pub(super) fn target(&self) -> &Uri {
        let original = self.original_uri();
        if original.authority() == self.uri().authority() { original } else { self.uri() }
    }

    /// The axum route that took this very request.
    pub(super) fn route(&self) -> Option<&str> {
        #[cfg(feature = "axum")]
        if !self.is_rewritten() {
            return self.extensions().get().map(axum::extract::MatchedPath::as_str);
        }
        None
    }

    /// Whether something other than `nest` has changed the path, so that it has two names.
    pub(super) fn is_rewritten(&self) -> bool {
        let (uri, original) = (self.uri(), self.original_uri());
        #[cfg(feature = "axum")]
        if self.extensions().get::<axum::extract::NestedPath>().is_some() {
            let stripped = uri.path() == "/" || original.path().ends_with(uri.path());
            return !stripped || original.authority() != uri.authority();
        }
        original.path() != uri.path()
    }

    #[inline]
    pub(crate) fn vary_by_url(&self, variant: &mut Variant) {
        let (uri, original) = (self.uri(), self.original_uri());
        variant.field(uri.scheme_str().unwrap_or_default().as_bytes());
        variant.field(uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
        let [target, original] =
            [uri, original].map(|uri| uri.path_and_query().map_or("", |target| target.as_str()));
        variant.field(target.as_bytes());
        variant.field(if original == target { b"" } else { original.as_bytes() });
    }
}

pub(crate) trait Locate<K: Key>: Send + Sync + 'static {
    fn key(&self, head: &mut Head<'_>) -> Located<K>;

    #[inline]
    fn encoded(&self, head: &mut Head<'_>) -> Located<EncodedKey<K>> {
        match self.key(head) {
            Located::Key(key) => Located::Key(EncodedKey::new(&key)),
            Located::Unreadable => Located::Unreadable,
            Located::Foreign => Located::Foreign,
        }
    }

    /// What is left of the URL in the variant under `same_for_all_callers`.
    fn merged_variant(&self, head: &mut Head<'_>, variant: &mut Variant);

    /// Whether the key is certain enough for the filter, which has no variant to fall back on.
    fn may_reject(&self, _head: &Head<'_>) -> bool {
        true
    }

    /// The keys that a write's response names.
    fn named_by_response(&self, _target: &Uri, _headers: &HeaderMap) -> Vec<EncodedKey<K>> {
        Vec::new()
    }
}

pub(super) struct ByRequest<F>(pub(super) F);

impl<K: Key, F> Locate<K> for ByRequest<F>
where
    F: Fn(&Request<()>) -> Option<K> + Send + Sync + 'static,
{
    fn key(&self, head: &mut Head<'_>) -> Located<K> {
        let mut bodiless = Request::new(());
        head.swap_head(&mut bodiless);
        let key = self.0(&bodiless);
        head.swap_head(&mut bodiless);
        key.map_or(Located::Foreign, Located::Key)
    }

    /// The closure may give one key for `/users/7` and `/users/7/avatar`.
    fn merged_variant(&self, head: &mut Head<'_>, variant: &mut Variant) {
        variant.field(head.original_uri().path().as_bytes());
        variant.field(head.uri().path().as_bytes());
    }
}
