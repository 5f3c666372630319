//! What axum's router has done to a request. HTTP and gRPC lookups can sit inside one too.

use std::fmt::{self, Write};
use std::ptr;

use http::{Extensions, Uri};

use super::head::Head;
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
        let (uri, original) = (self.uri(), self.original_uri());
        variant.field(uri.scheme_str().unwrap_or_default().as_bytes());
        variant.field(uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
        let [target, original] =
            [uri, original].map(|uri| uri.path_and_query().map_or("", |target| target.as_str()));
        variant.field(target.as_bytes());
        variant.field(if original == target { b"" } else { original.as_bytes() });
    }

    /// What the report calls the request's route.
    pub(super) fn route_name(&self) -> &str {
        #[cfg(feature = "axum")]
        if let Some(route) = self.extensions().get().map(axum::extract::MatchedPath::as_str) {
            return route;
        }
        let path = self.target().path();
        path.match_indices('/').nth(1).map_or(path, |(second, _)| &path[..=second])
    }

    /// Without the types of the app's own axum, `/users/7` and `/orders/7` both look like `/7` inside
    /// nested routers. The router's extensions can then still be told by their names.
    #[inline]
    pub(super) fn hides_its_url(&self) -> bool {
        let mut is_hidden = false;
        if ptr::eq(self.original_uri(), self.uri()) && !self.extensions().is_empty() {
            for_each_type_name(self.extensions(), |name| {
                let is = |router_type| name.starts_with("axum::") && name.ends_with(router_type);
                is_hidden |= ["::OriginalUri", "::UrlParams", "::NestedPath"].into_iter().any(is);
            });
        }
        is_hidden
    }
}

pub(super) fn for_each_type_name(extensions: &Extensions, mut each: impl FnMut(&str)) {
    let mut names = Pieces(|piece: &str| {
        if !matches!(piece, "{" | ", " | "}" | "") {
            each(piece);
        }
    });
    // `Debug` is the only way to list them. If its form changes, every request has an unknown one.
    let _infallible = write!(names, "{extensions:?}");
}

/// Hands on each piece of formatted text, with no allocation.
struct Pieces<F>(F);

impl<F: FnMut(&str)> Write for Pieces<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0(piece);
        Ok(())
    }
}
