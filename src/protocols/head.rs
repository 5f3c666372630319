//! The head of an HTTP request, whatever the type of its body.

use std::mem;

use http::{Extensions, HeaderMap, Method, Request, Uri};

/// A request less its body, so that key readers need not be generic.
pub(crate) trait RequestHead {
    fn method(&self) -> &Method;
    fn uri(&self) -> &Uri;
    fn headers(&self) -> &HeaderMap;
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
    /// Lends the head to `read` as a request with no body, which is what users' closures take.
    #[inline]
    pub(crate) fn as_request<R>(&mut self, read: impl FnOnce(&mut Request<()>) -> R) -> R {
        let mut request: Request<()> = Request::new(());
        self.swap_head(&mut request);
        let result: R = read(&mut request);
        self.swap_head(&mut request);
        result
    }
}
