//! What axum's router has done to a request. HTTP and gRPC lookups can sit inside one too.

use std::net::SocketAddr;
use std::ptr;

use http::uri::PathAndQuery;
use http::{Extensions, Uri};

use super::head::Head;
use super::type_names::{for_each_type_name, may_be_from_router};
use crate::lookup::Variant;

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
        let original: &Uri = self.original_uri();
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
        let uri: &Uri = self.uri();
        let original: &Uri = self.original_uri();
        #[cfg(feature = "axum")]
        if self.extensions().get::<axum::extract::NestedPath>().is_some() {
            let is_only_stripped: bool = uri.path() == "/" || original.path().ends_with(uri.path());
            return !is_only_stripped || original.authority() != uri.authority();
        }
        original.path() != uri.path()
    }

    /// One layer may be on two routers, of which only one has a route for the URL.
    #[inline]
    pub(crate) fn vary_by_route(&self, _variant: &mut Variant) {
        #[cfg(feature = "axum")]
        _variant.field(
            self.extensions().get().map_or("", axum::extract::MatchedPath::as_str).as_bytes(),
        );
    }

    #[inline]
    pub(crate) fn vary_by_url(&self, variant: &mut Variant) {
        let uri: &Uri = self.uri();
        variant.field(uri.scheme_str().unwrap_or_default().as_bytes());
        variant.field(uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
        let current: &str = path_and_query(uri);
        let original: &str = path_and_query(self.original_uri());
        variant.field(current.as_bytes());
        variant.field(if original == current { b"" } else { original.as_bytes() });
    }

    /// For a lookup that may read one key from `/users/7` and from `/users/7/avatar`.
    pub(crate) fn vary_by_path(&self, variant: &mut Variant) {
        variant.field(self.original_uri().path().as_bytes());
        variant.field(self.uri().path().as_bytes());
    }

    /// What the report calls the request's route.
    pub(super) fn route_name(&self) -> &str {
        #[cfg(feature = "axum")]
        if let Some(route) = self.extensions().get().map(axum::extract::MatchedPath::as_str) {
            return route;
        }
        let path: &str = self.target().path();
        path.match_indices('/').nth(1).map_or(path, |(second, _)| &path[..=second])
    }

    /// Whether the request has passed a router whose `OriginalUri` this crate cannot read, as with
    /// another release of axum. Inside nested routers, `/users/7` and `/orders/7` then both look like `/7`.
    #[inline]
    pub(super) fn hides_its_url(&self) -> bool {
        let extensions: &Extensions = self.extensions();
        let has_original_uri: bool = !ptr::eq(self.original_uri(), self.uri());
        if has_original_uri || has_at_most_peer(extensions) {
            return false;
        }
        let mut is_routed: bool = false;
        for_each_type_name(extensions, |name| is_routed |= may_be_from_router(name));
        is_routed
    }
}

/// The usual case in a hyper server, for which listing the extensions would cost far more.
#[inline]
pub(super) fn has_at_most_peer(extensions: &Extensions) -> bool {
    extensions.len() == usize::from(extensions.get::<SocketAddr>().is_some())
}

#[inline]
fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", PathAndQuery::as_str)
}
